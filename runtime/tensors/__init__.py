"""Plumbing on tensors, which knows nothing of logic."""
