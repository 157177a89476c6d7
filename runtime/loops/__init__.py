"""Native loops: from stores of scalar expressions to machine code, and their gradient. It knows no IR."""
