"""Every use of another library's private names: a file for each, with a test that sees it move."""
