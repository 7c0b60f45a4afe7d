"""`on_wait` and `on_stop` are delivered at least once."""

import asyncio
import threading

import pytest
from support.flows import ANA, LEE, World

from interlock.flows import End, Wait
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted


class Died(BaseException):
    pass


class Receiver:
    def __init__(self, failures=0):
        self.failures, self.tries, self.told = failures, 0, []

    def __call__(self, run):
        self.tries += 1
        if self.tries <= self.failures:
            raise ConnectionError
        self.told.append((run.id, run.status, run.output))


def payer(world, on_wait):
    model = Scripted([Propose("pay"), "Done."])
    return agent_loop().compile(
        model, [world.tool("pay", ask=True)], "", world.store, clock=world.clock, on_wait=on_wait
    )


def test_a_failed_notification_is_tried_again_with_backoff():
    agent = payer(world := World(), receiver := Receiver(failures=3))
    agent.run("Pay", "r", ANA)
    tries = []
    for _ in range(9):
        world.clock.advance(1)
        agent.recover()
        tries.append(receiver.tries)
    assert (tries, receiver.told) == ([2, 2, 3, 3, 3, 3, 4, 4, 4], [("r", "paused_for_approval", None)])


def test_it_works_async():
    agent = payer(world := World(), receiver := Receiver(failures=1))

    async def story():
        await agent.arun("Pay", "r", ANA)
        world.clock.advance(1)
        await agent.arecover()

    asyncio.run(story())
    assert len(receiver.told) == 1


def test_a_wait_that_was_answered_meanwhile_is_not_announced():
    agent = payer(world := World(), receiver := Receiver(failures=1))
    agent.approve("r", agent.run("Pay", "r", ANA).approvals[0].id, LEE)
    world.clock.advance(60)
    agent.recover()
    assert receiver.tries == 1


@pytest.mark.parametrize("method", ["post", "append", "discard"])
@pytest.mark.parametrize("after", [False, True])
def test_a_crash_at_any_point_loses_no_notification(method, after, monkeypatch):
    agent = payer(world := World(), receiver := Receiver())
    real = getattr(world.store, method)

    def dying(*args):
        if method == "append" and '"stopped"' not in args[2]:
            return real(*args)
        monkeypatch.undo()
        if after:
            real(*args)
        raise Died

    monkeypatch.setattr(world.store, method, dying)
    with pytest.raises(Died):
        agent.run("Pay", "r", ANA)
    payer(world, receiver).recover()
    assert set(receiver.told) == {("r", "paused_for_approval", None)}
    tries = receiver.tries
    world.clock.advance(60)
    agent.recover()
    assert receiver.tries == tries


def test_a_notification_on_its_way_is_not_sent_by_another_worker_too():
    world, told = World(), []

    def slow(run):
        told.append(run.id)
        other = threading.Thread(target=payer(world, lambda run: told.append("again")).recover)
        other.start(), other.join()

    payer(world, slow).run("Pay", "r", ANA)
    assert told == ["r"]


def test_a_late_notice_of_a_stop_has_that_stops_words():
    world, receiver = World(), Receiver(failures=1)
    stages = [Wait("a", "One.", timeout=60), Wait("b", "Two.", event="go"), End("end", "Three.")]
    agent = world.agent(stages, ["a timeout b", "b arrived end"], on_stop=receiver)
    agent.run("Go", "r")
    world.clock.advance(60)
    agent.recover()
    agent.signal("r", "go")
    world.clock.advance(60)
    agent.recover()
    assert sorted(output for _, _, output in receiver.told) == ["Three.", "Two."]
