"""From text to syntax trees: tokens, the grammar, includes, and the wording of syntax errors."""
