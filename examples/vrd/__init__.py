"""Visual relationship detection from boxes and class labels, with rules. Needs the extra `vrd`."""
