"""Analyses that choose their own members: calibration and sensitivity."""
