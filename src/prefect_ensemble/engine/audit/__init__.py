"""Checking by replay: members run again, alone and in a new process, and are compared."""
