"""Pictures: reading them, and cutting them into batches of pairs."""
