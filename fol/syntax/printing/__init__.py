"""Back to text: checked formulas as source, and the formatter."""
