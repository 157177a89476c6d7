"""What users bind: checking it, calling it, and computing with it."""
