"""From the IR to what runs."""
