"""The dates that scheduled runs work with."""
