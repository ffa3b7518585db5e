"""Analyses that choose their own members: calibration, sensitivity and posteriors."""
