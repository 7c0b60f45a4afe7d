"""Playing the history of a seed, and cutting one that breaks a promise down to a short story."""

from collections import Counter
from dataclasses import dataclass, replace
from random import Random

from .moves import MOVES, wind_up
from .promises import PROMISES
from .setups import Setup
from .world import Broken, Chat, World

LENGTH = 20
PLAINEST = {"crash_rate": 0, "fault_rate": 0, "precision": 28, "named": True, "delegates": ()}
PLAINEST |= dict.fromkeys(["langgraph", "skewed", "preview", "plans", "keyed"], False)


@dataclass
class History:
    seed: int
    world: World
    steps: list  # the number and the name of each move that was made
    broken: Broken | None = None

    def report(self):
        """The promise that was broken, and the story of how."""
        replay = f"make hunt SEED={self.seed} ARGS='--histories 1 --promise {self.broken.promise}'"
        return "\n".join([str(self.broken), f"To replay it: {replay}", str(self.world.setup), *self.world.story])


def play(seed, promises=PROMISES, steps=None, setup=None):
    """Each move draws from a generator of its own, so it does much the same when `steps` leaves others out."""
    world = World(setup or Setup.draw(Random(seed)), promises)
    history = History(seed, world, [])
    try:
        for number, name in _choose(seed, world) if steps is None else steps:
            world.step, world.chance = number + 1, Random(f"{seed} {number}")
            if targets := MOVES[name].targets(world):
                history.steps.append((number, name))
                MOVES[name].make(world, _pick(targets, f"{seed} {number}"))
                world.check()
        wind_up(world, seed)
        world.check()
    except Broken as broken:
        history.broken = broken
    except Exception as error:
        if not world.broken:
            error.add_note("\n".join([f"In the history of seed {seed}:", str(world.setup), *world.story]))
            raise
        history.broken = world.broken[0]
    finally:
        while world.bank.hung:
            world.bank.release_hung()
    return history


def _choose(seed, world):
    chance = Random(f"{seed} moves")
    weights = {name: each.weight * chance.choice([0.3, 1, 1, 3]) for name, each in MOVES.items()}
    yield 0, "start"
    for number in range(1, LENGTH):
        names = [name for name, each in MOVES.items() if each.targets(world)]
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
        simpler = play(history.seed, [history.broken.promise], steps, setup)
        return simpler if simpler.broken and len(simpler.world.story) <= len(history.world.story) else history

    length = None
    while length != len(history.world.story):
        length = len(history.world.story)
        for step in reversed(history.steps):
            history = attempt([each for each in history.steps if each != step], history.world.setup)
        for name, value in PLAINEST.items():
            if getattr(history.world.setup, name) != value:
                history = attempt(history.steps, replace(history.world.setup, **{name: value}))
    return history
