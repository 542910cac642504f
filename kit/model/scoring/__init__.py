"""Runs a model on spans. The results equal those of a plain padded forward pass, for less work."""
