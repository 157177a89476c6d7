"""What formulas mean: each operator's torch form, scalar form and derivative."""
