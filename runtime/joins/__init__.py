"""Relations, and lists of the instances that pass a guard."""
