"""Ways to aggregate that are faster than evaluating a body with torch."""
