"""Any mix of crashes, timeouts, approvals, cancels and competing workers, judged by what the bank saw.

Each safeguard that these invariants rest on is broken in turn by benchmarks/safeguards.py.
"""

import random
import threading
from collections import Counter
from dataclasses import dataclass, field

import pytest
from checkpointer_support import eventually
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from writes_support import ANA, LEE, Awaited, Killed, build, pay

from interlock import CommandRefused, Principal, Retry, Retryable, RunBusy, RunNotFound, Terminal, ToolContext, tool
from interlock.checkpointers import Memory
from interlock.core.stragglers import stragglers
from interlock.guards import Above
from interlock.testing import FakeClock

SETTLES, LIMIT, DAY = 30, 100, 24 * 3600
FAULTS = ["lost reply", "lost request", "429", "refused", "killed before", "killed after", "queued", "hangs"]
RUNS = ["run 0", "run 1"]


@dataclass
class Request:
    key: str
    run: str
    order: str
    amount: int
    landed: bool = False


@dataclass
class Bank:
    """Fails about half of its requests. A queued request lands after the settling time, to the second."""

    clock: FakeClock
    idempotent: bool
    chance: random.Random | None  # None once the faults are over
    ledger: list = field(default_factory=list)
    queue: list = field(default_factory=list)
    hung: list = field(default_factory=list)

    def land(self, request):
        if not (self.idempotent and any(each.key == request.key for each in self.ledger)):
            self.ledger.append(request)
        request.landed = True
        return {"receipt": request.key}

    def catch_up(self):
        while self.queue and self.queue[0][0] <= self.clock.now():
            self.land(self.queue.pop(0)[1])

    def find(self, key):
        self.catch_up()
        return {"receipt": key} if any(each.key == key for each in self.ledger) else None

    def pay(self, request, first):
        fault = self.chance.choice([*FAULTS, *[None] * 5]) if self.chance else None
        if fault == "hangs" and not first:  # a resend outlasts the deadline, so this would take real time
            fault = "429"
        if fault == "queued":
            self.queue.append((self.clock.now() + SETTLES, request))
        if fault == "hangs":
            self.hung.append((release := threading.Event(), request))
            self.clock.advance(DAY / 24)  # past the run's deadline, so that the runtime stops waiting
            release.wait(60)
        receipt = self.land(request) if fault in (None, "lost reply", "killed after", "hangs") else None
        if fault in (None, "hangs"):
            return receipt
        errors = {
            "429": Retryable("429"),
            "refused": Terminal("no"),
            "killed before": Killed(),
            "killed after": Killed(),
        }
        raise errors.get(fault, ConnectionError())


class Store(Memory):
    """Can do one thing just before an append to come, and kill its worker before or after it."""

    def __init__(self):
        super().__init__()
        self.trap = None

    def append(self, hold, position, entry, header=None, claims=()):
        when = action = None
        if self.trap and self.trap[0] in entry:
            (_, when, action), self.trap = self.trap, None
        if when == "before":
            action(hold)
        super().append(hold, position, entry, header, claims)
        if when == "after":
            action(hold)


def die(hold):
    raise Killed


class Payments(RuleBasedStateMachine):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind

    # Scripts and faults are drawn evenly, since Hypothesis favours the simplest, in which nothing goes wrong.
    @initialize(chance=st.randoms(use_true_random=True))
    def begin(self, chance):
        self.policy, self.version = chance.choice(["always", "total", "never"]), 0
        self.clock, self.store = FakeClock(0), Store()
        self.bank = Bank(self.clock, self.kind == "idempotent", chance)
        self.chance, self.scripts = chance, {}
        for _ in RUNS:
            self.new_run()
        self.grants, self.cancelled, self.sent, self.wrong = {}, set(), set(), []
        self.reader = self.agent(RUNS[0])
        self.asked_under = {}  # the version of the tool that each approval showed

    def new_run(self):
        def turn():
            pick = self.chance.choice
            return [pay(pick("wxyz"), pick([60, 70])) for _ in range(pick([1, 2]))]

        run_id = f"run {len(self.scripts)}"
        self.scripts[run_id] = [*(turn() for _ in range(self.chance.randint(1, 3))), "Done."]
        return run_id

    def agent(self, run_id, awaited=False):
        """A new worker, which shares only the store with the others."""
        version = self.version

        def send(ctx: ToolContext, order: str, amount: int):
            request = Request(ctx.idempotency_key, ctx.run_id, order, amount)
            self.judge(request, version)
            return self.bank.pay(request, first=self.first_attempt(request))

        def find(ctx: ToolContext, order: str, amount: int):
            return self.bank.find(ctx.idempotency_key)

        declared = {
            "lookup": {"status": find},
            "status": {"status": find, "settles_within": SETTLES},
            "idempotent": {"idempotent": True},
        }.get(self.kind, {})
        declared["retry"] = Retry(wait=0)  # its jitter is random, and a history must replay exactly
        ask = {"always": True, "total": Above("amount", LIMIT, "principal", 1e9), "never": False}[self.policy]
        paying = tool(effect="write", name="pay", description=f"v{version}", key="order", ask=ask, **declared)(send)
        agent = build([paying], self.scripts[run_id], self.store, clock=self.clock)
        return Awaited(agent) if awaited else agent

    def first_attempt(self, request):
        state = self.reader.get(request.run).state
        return all(record.attempts <= 1 for record in state.open.values())

    def judge(self, request, version):
        """Whether a person had to agree to this request, and did."""
        approval, granted_version, at = self.grants.get(request.key, (None, None, None))
        if approval and granted_version != version:
            self.wrong.append(f"sent on an approval of another version of the tool: {request}")
        if request.key in self.sent:
            return
        self.sent.add(request.key)
        self.bank.catch_up()
        others = [each for each in self.bank.ledger if each.key != request.key]
        total = request.amount + sum(each.amount for each in others)
        if not approval and (self.policy == "always" or (self.policy == "total" and total > LIMIT)):
            self.wrong.append(f"sent without approval: {request}")
        if approval and at >= approval.expires_at:
            self.wrong.append(f"sent on an approval that had expired: {request}")
        shown = {each["key"] for each in approval.earlier} if approval else set()
        if any(each.order == request.order and each.key not in shown for each in others):
            self.wrong.append(f"a repeat that nobody was shown: {request}")
        if request.run in self.cancelled:
            self.wrong.append(f"begun after a cancel: {request}")

    def give(self, command, *args, **kwargs):
        try:
            return command(*args, **kwargs)
        except Killed:
            self.store.trap = None
        except (CommandRefused, RunBusy, RunNotFound):
            pass
        return None

    def runs(self):
        return [self.reader.get(run_id) for run_id in self.scripts if self.store.read(run_id)]

    def waiting(self, field):
        return [(run, each) for run in self.runs() for each in getattr(run, field)]

    @rule(run_id=st.sampled_from(RUNS), awaited=st.booleans())
    def start_or_resume(self, run_id, awaited=False):
        agent = self.agent(run_id, awaited)
        self.give(agent.resume, run_id) if self.store.read(run_id) else self.give(agent.run, "Pay", run_id, ANA)

    @precondition(lambda self: self.waiting("approvals"))
    @rule(
        which=st.integers(0, 5),
        answer=st.sampled_from(["yes", "yes", "yes", "no", "own"]),
        meanwhile=st.sampled_from([None, None, None, "redeploy", "wait", "crash, then redeploy"]),
    )
    def answer(self, which, answer, meanwhile):
        run, approval = (waiting := self.waiting("approvals"))[which % len(waiting)]
        asked_under = self.asked_under.setdefault(approval.id, self.version)
        self.version += meanwhile == "redeploy"
        self.clock.advance(DAY * (meanwhile == "wait"))
        if answer == "yes":
            self.grants[run.state.key(approval.call_id)] = approval, asked_under, self.clock.now()
        by = Principal(ANA.id, {"approve"}) if answer == "own" else LEE
        if meanwhile == "crash, then redeploy":
            self.store.trap = '"type":"call_started', "after", die
        for _ in range(2):
            agent = self.agent(run.id)
            self.give(agent.deny if answer == "no" else agent.approve, run.id, approval.id, by)
            self.version += meanwhile == "crash, then redeploy"
            self.nothing_is_doubled_unapproved_or_hidden()

    @precondition(lambda self: self.waiting("unsettled"))
    @rule(which=st.integers(0, 5))
    def reconcile(self, which):
        """As a careful person does: wait for the bank to settle, and then look."""
        run, write = (waiting := self.waiting("unsettled"))[which % len(waiting)]
        self.clock.advance(SETTLES)
        receipt = self.bank.find(write.idempotency_key)
        for _ in range(2):
            self.give(self.agent(run.id).reconcile, run.id, write.id, receipt is not None, LEE, receipt)

    @rule(
        event=st.sampled_from(["call_started", "call_finished", "attempt_", "approval_", "stopped"]),
        when=st.sampled_from(["before", "after"]),
        run_id=st.sampled_from(RUNS),
    )
    def crash(self, event, when, run_id):
        self.store.trap = f'"type":"{event}', when, die
        self.start_or_resume(run_id)

    @precondition(lambda self: self.waiting("unsettled"))
    @rule(redeployed=st.booleans())
    def recover(self, redeployed):
        self.version += redeployed
        for run, _ in self.waiting("unsettled"):
            self.start_or_resume(run.id)

    @precondition(lambda self: len(self.scripts) < 6)
    @rule(frozen=st.booleans())
    def compete(self, frozen):
        """Another worker acts just before an intent is stored: at once, or after this one's lease has run out."""

        run_id, rival = self.new_run(), self.new_run()
        self.scripts[rival] = self.scripts[run_id]

        def meanwhile(hold):
            if frozen:
                self.store.release(hold)
            self.start_or_resume(hold.run_id if frozen else rival)

        self.store.trap = '"type":"call_started', "before", meanwhile
        self.start_or_resume(run_id)

    @rule(run_id=st.sampled_from(RUNS), racing=st.booleans())
    def cancel(self, run_id, racing):
        def mark(hold):
            self.store.request_cancel(hold.run_id)
            self.cancelled.add(hold.run_id)

        # A write whose intent is already stored is settled first, which may mean sending it.
        self.sent |= {write.idempotency_key for _, write in self.waiting("unsettled")}
        if racing:
            self.store.trap = '"type":"call_started', "before", mark
            self.start_or_resume(run_id)
            self.store.trap = None
        else:
            self.give(self.agent(run_id).cancel, run_id)

    @precondition(lambda self: self.bank.hung)
    @rule()
    def a_hung_request_lands(self):
        release, request = self.bank.hung.pop(0)
        jobs = [job for _, job in stragglers._sent.get(request.key, ())]
        release.set()
        eventually(lambda: request.landed and (not jobs or any(job.done for job in jobs)))

    @invariant()
    def nothing_is_doubled_unapproved_or_hidden(self):
        assert not self.wrong, self.wrong[0]
        self.bank.catch_up()
        assert max(Counter(each.key for each in self.bank.ledger).values(), default=1) == 1, "a call was paid twice"
        for run in self.runs():
            receipts = {call.result["receipt"] for call in run.calls if call.outcome == "ok"}
            paid = {each.key for each in self.bank.ledger if each.run == run.id}
            assert receipts <= paid, "a receipt for a payment that was not made"
            assert paid <= receipts | {each.idempotency_key for each in run.unsettled}, "a payment is hidden"
            assert not run.unsettled or run.status in ("running", "needs_reconciliation"), "an unknown write is hidden"
            for approval in run.approvals:
                self.asked_under.setdefault(approval.id, self.version)

    def teardown(self):
        """With the faults over and people answering, every run ends."""
        if not hasattr(self, "bank"):
            return
        self.store.trap = self.bank.chance = None
        while self.bank.hung:
            self.a_hung_request_lands()
        self.clock.advance(SETTLES)
        self.nothing_is_doubled_unapproved_or_hidden()
        for _ in range(100):
            going = [run for run in self.runs() if run.status == "running" or run.approvals or run.unsettled]
            if not going:
                return
            for run in going:
                self.start_or_resume(run.id)
            self.nothing_is_doubled_unapproved_or_hidden()
            if self.waiting("unsettled"):
                self.reconcile(0)
            elif self.waiting("approvals"):
                self.answer(0, "yes", None)
            self.nothing_is_doubled_unapproved_or_hidden()
        raise AssertionError("a run never ends")


@pytest.mark.parametrize("kind", ["plain", "lookup", "status", "idempotent"])
def test_no_history_doubles_hides_or_skips_approval(monkeypatch, kind):
    monkeypatch.setattr("interlock.core.scheduler._CANCEL_POLL_SECONDS", 0.002)
    options = settings(max_examples=40, stateful_step_count=20, phases=[Phase.generate], report_multiple_bugs=False)
    run_state_machine_as_test(seed(1)(lambda: Payments(kind)), settings=options)
