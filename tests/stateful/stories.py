"""What the two worlds share: a story with its broken promises, and moves to choose from."""

import re
from typing import NamedTuple


class Broken(AssertionError):
    def __init__(self, promise, complaint):
        super().__init__(f"{promise}: {complaint}")
        self.promise = promise


class Story:
    """What has been said and done so far, and the complaints about it."""

    def __init__(self, setup, promises):
        self.setup, self.promises, self.chance, self.step = setup, promises, None, 0
        self.statements, self.story, self.broken = [], [], []

    def said(self, kind):
        return [each for each in self.statements if isinstance(each, kind)]

    def tell(self, line):
        self.story.append(line)

    def complain(self, promise, complaint):
        """This may be called inside a tool, where the runtime would swallow an exception. `check` raises it."""
        if promise in self.promises:
            self.broken.append(Broken(promise, re.sub(r"\s+", " ", complaint)))

    def check(self):
        if self.broken:
            raise self.broken[0]

    def _judge(self, promises, subject):
        for promise in promises:
            if promise.__name__ in self.promises:
                for complaint in promise(self, subject):
                    self.complain(promise.__name__, complaint)


class Move(NamedTuple):
    make: object
    weight: float
    targets: object


class Moves(dict):
    def add(self, weight, targets=lambda world: [None]):
        """Register a move, with its weight and a function that lists what it could be made on just now."""

        def register(function):
            self[function.__name__] = Move(function, weight, targets)
            return function

        return register
