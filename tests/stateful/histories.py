"""Playing the history of a seed, and cutting one that breaks a promise down to a short story."""

from collections import Counter
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

from . import moves, promises
from .returns import moves as returns_moves
from .returns import promises as returns_promises
from .returns import setups as returns_setups
from .returns import world as returns_world
from .setups import PLAINEST, Setup
from .stories import Broken, Story
from .world import Chat, World


class Kind(NamedTuple):
    """One world, with all that it takes to play a history in it."""

    name: str
    world: type
    setup: type
    moves: dict
    wind_up: object
    promises: list
    plainest: dict  # the value that turns off each feature of a setup
    length: int


DESK = Kind("desk", World, Setup, moves.MOVES, moves.wind_up, promises.PROMISES, PLAINEST, 20)
RETURNS = Kind(
    "returns",
    returns_world.World,
    returns_setups.Setup,
    returns_moves.MOVES,
    returns_moves.wind_up,
    returns_promises.PROMISES,
    returns_setups.PLAINEST,
    28,
)
KINDS = {each.name: each for each in (DESK, RETURNS)}


@dataclass
class History:
    kind: Kind
    seed: int
    world: Story
    steps: list  # the number and the name of each move that was made
    broken: Broken | None = None

    def report(self):
        """The promise that was broken, and the story of how."""
        options = f"--world {self.kind.name} --histories 1 --promise {self.broken.promise}"
        replay = f"make hunt SEED={self.seed} ARGS='{options}'"
        return "\n".join([str(self.broken), f"To replay it: {replay}", str(self.world.setup), *self.world.story])


def play(seed, promises=None, steps=None, setup=None, kind=DESK):
    """Each move draws from a generator of its own, so it does much the same when `steps` leaves others out."""
    world = kind.world(setup or kind.setup.draw(Random(seed)), promises or kind.promises)
    history = History(kind, seed, world, [])
    try:
        for number, name in _choose(kind, seed, world) if steps is None else steps:
            world.step, world.chance = number + 1, Random(f"{seed} {number}")
            if targets := kind.moves[name].targets(world):
                history.steps.append((number, name))
                kind.moves[name].make(world, _pick(targets, f"{seed} {number}"))
                world.check()
        kind.wind_up(world, seed)
        world.check()
    except Broken as broken:
        history.broken = broken
    except Exception as error:
        if not world.broken:
            error.add_note("\n".join([f"In the history of seed {seed}:", str(world.setup), *world.story]))
            raise
        history.broken = world.broken[0]
    finally:
        world.close()
    return history


def _choose(kind, seed, world):
    chance = Random(f"{seed} moves")
    weights = {name: each.weight * chance.choice([0.3, 1, 1, 3]) for name, each in kind.moves.items()}
    yield 0, "start"
    for number in range(1, kind.length):
        names = [name for name, each in kind.moves.items() if each.targets(world)]
        yield number, chance.choices(names, [weights[name] for name in names])[0]


def _pick(targets, seed):
    """A random target, which stays the same when other chats are left out of the history."""
    places = Counter()

    def luck(target):
        chat = target[0] if isinstance(target, tuple) else target
        name = chat.id if isinstance(chat, Chat) else ""
        places[name] += 1
        return Random(f"{seed} {name} {places[name]}").random()

    return max(targets, key=luck)


def shortest(history):
    """Leave out one move or feature after another, for as long as the same promise is still broken."""

    def attempt(steps, setup):
        simpler = play(history.seed, [history.broken.promise], steps, setup, history.kind)
        return simpler if simpler.broken and len(simpler.world.story) <= len(history.world.story) else history

    length = None
    while length != len(history.world.story):
        length = len(history.world.story)
        for step in reversed(history.steps):
            history = attempt([each for each in history.steps if each != step], history.world.setup)
        for name, value in history.kind.plainest.items():
            if getattr(history.world.setup, name) != value:
                history = attempt(history.steps, replace(history.world.setup, **{name: value}))
    return history
