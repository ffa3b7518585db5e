"""Scoring members against observations."""
