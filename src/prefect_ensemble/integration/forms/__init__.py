"""The Run form of a deployed study."""
