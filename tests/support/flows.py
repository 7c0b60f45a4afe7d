"""Small tools for flows that a test makes up."""

from interlock import Edge, Principal, tool
from interlock.checkpointers import Memory
from interlock.flows import Flow, path_of
from interlock.models import Scripted
from interlock.testing import FakeClock

DAY = 86400
ANA, LEE = Principal("ana"), Principal("lee", scopes={"approve", "claims"})


class World:
    """`log` has each call that ran. `errors` holds, for a tool, what its next calls raise."""

    def __init__(self):
        self.log, self.errors, self.clock, self.store = [], {}, FakeClock(), Memory()

    def tool(self, name, effect="write", **options):
        """A tool that takes an optional `n`, and gives it back. As a read, it gives None for a negative one."""

        def call(n: int = 0) -> dict | None:
            if self.errors.get(name):
                raise self.errors[name].pop(0)
            self.log.append(name if n == 0 else (name, n))
            return None if n < 0 else {"n": n}

        options = {"ask": False, **options} if effect == "write" else options
        return tool(name=name, description=name, effect=effect, **options)(call)

    def agent(self, stages, edges, *script, **options):
        model = Scripted(script) if script else None
        options = {"checkpointer": self.store, "clock": self.clock, **options}
        return flow_of(stages, edges).compile(model, **options)


def flow_of(stages, edges, **options):
    """A flow that starts at its first stage. An edge is written "source outcome target", with or without a guard."""
    rows = [(each,) if isinstance(each, str) else each for each in edges]
    return Flow("test", stages[0].name, stages, [Edge(*words.split(), *guard) for words, *guard in rows], **options)


def stages_of(run):
    return [each.stage for each in path_of(run.events)]
