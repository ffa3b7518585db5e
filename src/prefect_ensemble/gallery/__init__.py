"""Models that come with the package. A study names them without a file: `model: sir`."""
