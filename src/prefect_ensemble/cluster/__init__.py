"""Plain jobs on a batch queue. Keep this file free of imports."""
