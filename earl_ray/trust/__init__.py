"""How far a model and its labels can be trusted: calibration, novelty, copies and the audit."""
