"""From syntax trees to checked formulas: names are resolved, and all sugar is expanded."""
