"""One trial, from its settings to its rows."""
