"""Ranges: the distributions that samples and searches draw from, and their constraints."""
