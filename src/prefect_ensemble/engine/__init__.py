"""Set-up, the step loop and batches, as plain functions that need no orchestrator."""
