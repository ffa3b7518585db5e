"""Pictures of ensembles, scores and indices."""
