"""What a worker does: stepping members, and committing their snapshots and checkpoints."""
