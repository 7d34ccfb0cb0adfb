"""Forms of files that several public datasets come in."""
