"""Starting members from the final state of another study."""
