"""The likelihood of a model that draws random numbers, of which one path says little."""
