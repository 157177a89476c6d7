"""Examples that use the public API alone."""
