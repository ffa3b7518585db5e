"""Whatever rests on another library's private names or faults: a file for each, with a test."""
