"""From ground rules to circuits, and to a solver where no circuit fits. It knows no formulas and no IR."""
