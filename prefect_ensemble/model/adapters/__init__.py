"""Models that were written for other runners."""
