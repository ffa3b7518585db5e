"""Writing a store's results in other formats."""
