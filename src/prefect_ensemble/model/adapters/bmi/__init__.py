"""Models with the Basic Model Interface of CSDMS."""
