"""From the IR to the IR, one pass a file."""
