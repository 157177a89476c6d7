Violations = None


class ViolationFinder:
    pass
