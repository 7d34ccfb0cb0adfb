"""How far predictions and labels can be trusted: calibration, novelty, the noise rate and the audit."""
