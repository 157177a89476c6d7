"""Counting the steps of a compilation, so that a hopeless one ends soon, and at the same point every time."""


class TooHard(Exception):
    pass


class Effort:
    def __init__(self, limit: float) -> None:
        self.limit, self.spent = limit, 0.0

    def spend(self, steps: float) -> None:
        self.spent += steps
        if self.spent > self.limit:
            raise TooHard
