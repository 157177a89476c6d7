"""What runs on tensors. Nothing here knows the syntax or the IR."""
