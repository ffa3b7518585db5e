"""Models that were written for other runners. An adapter turns each kind into a Process."""
