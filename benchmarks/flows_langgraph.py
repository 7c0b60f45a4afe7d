"""examples/cancellation.py, written again in LangGraph with the same checks and durability."""

import json
import operator
from decimal import Decimal
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt
from pydantic import BaseModel, ValidationError

from interlock import Terminal  # what the service's client raises for a refusal

DAY = 86400


class CheckCode(BaseModel, extra="forbid", title="check_code"):
    """Check the code that the customer was sent."""

    code: str


class GiveMonth(BaseModel, extra="forbid", title="give_month"):
    """Give a free month."""

    customer_id: str


class Leaves(BaseModel, extra="forbid", title="leaves"):
    """They still want to go."""


class Stays(BaseModel, extra="forbid", title="stays"):
    """They think again."""


TOOLS = {"check_code": CheckCode, "give_month": GiveMonth, "leaves": Leaves, "stays": Stays}
STAGES = {  # the instructions, and the tools that may be called
    "identify": ("Ask for the code that we sent, and check it.", ["check_code"]),
    "retain": ("Ask why, and offer a free month.", ["give_month", "leaves"]),
    "cool_off": ("The plan ends in three days.", ["stays"]),
    "settle": ("The money is on its way.", []),
}
SAYS = {
    "cool_off": "Your plan ends in three days.",
    "settle": "Your money is on its way.",
    "retained": "Your plan goes on.",
    "ended": "Your plan has ended.",
    "escalated": "A colleague will take over.",
}
TIMEOUTS = {"cool_off": 3 * DAY, "settle": 5 * DAY}


class State(TypedDict, total=False):
    messages: Annotated[list, operator.add]
    run: str
    user: str
    stage: str
    deadline: float
    failures: int
    customer: str
    unused: str
    payment: str


class Cancellation:
    """LangGraph has no timers and keeps no early event, so `db` is a SQLite connection for those."""

    def __init__(self, billing, model, checkpointer, db, now):
        self.billing, self.model, self.db, self.now = billing, model, db, now
        db.execute("create table if not exists timers (run primary key, due)")
        db.execute("create index if not exists due on timers (due)")
        db.execute("create table if not exists events (run, id, payment, primary key (run, id))")
        graph = StateGraph(State)
        for node in self.talk, self.act, self.listen, self.cancel, self.approve, self.pay_back, self.reinstate:
            graph.add_node(node, retry_policy=RetryPolicy(max_attempts=3))
        self.graph = graph.add_edge(START, "talk").compile(checkpointer)

    def enter(self, state, stage, messages=(), **update):
        """Go to a stage in which the model talks, or the run waits or ends."""
        update |= {"stage": stage, "messages": [*messages, *([AIMessage(SAYS[stage])] if stage in SAYS else [])]}
        if stage in TIMEOUTS:
            update["deadline"] = self.now() + TIMEOUTS[stage]
        if stage == "cool_off":  # before the checkpoint, so that no crash leaves a run with no timer
            self.db.execute("replace into timers values (?, ?)", (state["run"], update["deadline"]))
        return Command(update=update, goto="listen" if stage in TIMEOUTS else "talk" if stage in STAGES else END)

    def talk(self, state):
        instructions, names = STAGES[state["stage"]]
        system = SystemMessage(f"You work for Acme. Be brief. {instructions}")
        reply = self.model([system, *state["messages"]], [TOOLS[name] for name in names])
        return Command(update={"messages": [reply]}, goto="act" if reply.tool_calls else "listen")

    def act(self, state):
        results, stage, update = [], None, {}
        for call in state["messages"][-1].tool_calls:
            text, stage = ("Skipped.", stage) if stage else self.call(state, call, update)
            results.append(ToolMessage(text, tool_call_id=call["id"]))
        if stage:
            return self.enter(state, stage, results, **update)
        return Command(update={"messages": results, **update}, goto="talk")

    def call(self, state, call, update):
        """What the model is told of a call, and the stage that it leads to."""
        if (name := call["name"]) not in STAGES[state["stage"]][1]:
            return f"{name} cannot be used at this point.", None
        try:
            given = TOOLS[name].model_validate(call["args"])
            if name == "check_code":
                if found := self.billing.call("check_code", user=state["user"], code=given.code):
                    update["customer"] = found["customer_id"]
                    return json.dumps(found), "retain"
                update["failures"] = update.get("failures", state.get("failures", 0)) + 1
                return "null", "escalated" if update["failures"] >= 3 else None
            if name == "give_month":
                if given.customer_id != state["customer"]:
                    return "The policy requires that the plan is the customer's own.", None
                return json.dumps(self.write(state, "give_month")), "retained"
        except (ValidationError, Terminal) as error:
            return str(error), None
        return "{}", "cool_off" if name == "leaves" else "retained"

    def write(self, state, endpoint, **more):
        return self.billing.call(endpoint, key=f"{state['run']} {endpoint}", customer_id=state["customer"], **more)

    def has_settled(self, state):
        query = "select 1 from events where run = ? and payment = ?"
        return state["stage"] == "settle" and self.db.execute(query, (state["run"], state["payment"])).fetchone()

    def listen(self, state):
        woken = {} if self.has_settled(state) else interrupt("listen")
        if self.has_settled(state):
            return self.enter(state, "ended")
        messages = [HumanMessage(woken["text"])] if "text" in woken else []
        if state["stage"] in TIMEOUTS and self.now() >= state["deadline"]:
            if state["stage"] == "settle":
                return self.enter(state, "escalated", messages)
            return Command(update={"messages": messages}, goto="cancel")
        return Command(update={"messages": messages}, goto="talk" if messages else "listen")

    def cancel(self, state):
        try:
            unused = self.write(state, "cancel")["unused"]
        except Terminal:
            return self.enter(state, "escalated")
        return Command(update={"unused": unused}, goto="approve" if Decimal(unused) > 100 else "pay_back")

    def approve(self, state):
        while True:
            answer = interrupt("approve")
            if "manager" in answer.get("scopes", ()) and answer["by"] != state["user"]:
                return Command(goto="pay_back" if answer["granted"] else "reinstate")

    def pay_back(self, state):
        try:  # a node runs again after a crash, and the service would pay again
            paid = self.billing.call("receipt", key=f"{state['run']} pay")
            paid = paid or self.write(state, "pay", amount=state["unused"])
        except Terminal:
            return Command(goto="reinstate")
        return self.enter(state, "settle", payment=paid["id"])

    def reinstate(self, state):
        try:
            self.write(state, "reinstate")
        except Terminal:
            return self.enter(state, "escalated", [AIMessage("The plan could not be reinstated.")])
        return self.enter(state, "escalated")

    def invoke(self, run, given):
        state = self.graph.invoke(given, {"configurable": {"thread_id": run}}, durability="sync")
        if state["stage"] == "settle":
            self.db.execute("replace into timers values (?, ?)", (run, state["deadline"]))
        elif "deadline" in state and state["stage"] not in TIMEOUTS:
            self.db.execute("delete from timers where run = ?", (run,))
        return state

    def run(self, run, user, text):
        return self.invoke(run, {"run": run, "user": user, "stage": "identify", "messages": [HumanMessage(text)]})

    def reply(self, run, text):
        return self.invoke(run, Command(resume={"text": text}))

    def decide(self, run, by, scopes, granted):
        return self.invoke(run, Command(resume={"by": by, "scopes": scopes, "granted": granted}))

    def signal(self, run, event_id, payment):
        self.db.execute("insert or ignore into events values (?, ?, ?)", (run, event_id, payment))
        return self.invoke(run, Command(resume={"event": event_id}))

    def recover(self):
        """Fire the timers that are due. One stays due until its run has stopped again, so a crash is made good too."""
        due = self.db.execute("select run from timers where due <= ?", (self.now(),)).fetchall()
        return [self.invoke(run, Command(resume={"timer": True})) for (run,) in due]
