"""Planning an aggregation at its run-time sizes, and running that plan."""
