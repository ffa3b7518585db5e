"""The posterior of a model's parameters, given observations and their errors."""
