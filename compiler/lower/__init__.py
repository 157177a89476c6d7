"""From formulas to the IR."""
