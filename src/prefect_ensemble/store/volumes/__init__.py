"""The kinds of storage that a store can lie on, behind one interface."""
