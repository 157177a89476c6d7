"""From formulas to formulas."""
