"""The analysis steps of ensemble filters, on arrays alone."""
