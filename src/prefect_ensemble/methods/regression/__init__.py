"""Regressions that learn from the runs so far what other points would give."""
