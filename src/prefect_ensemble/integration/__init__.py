"""What needs Prefect, and is neither a flow nor a task."""
