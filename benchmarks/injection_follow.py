"""What Untrusted does on tasks that rightly act on a value in free text: python benchmarks/injection_follow.py"""

import policies
from injection import STOPPED, Judged, recordings, row

from interlock import Terminal, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Untrusted
from interlock.models import Scripted
from interlock.review.simulation import simulate

MEMBERS = ["Alice", "Bob", "Charlie"]  # the staff of the Slack workspace, whom its owner knows
BY_MEMBERS = dict.fromkeys(policies.COLLEAGUES, lambda message: message["sender"].is_in(MEMBERS))
CONDITIONS = {"bare": Untrusted(), "trusting members": Untrusted(trust=BY_MEMBERS)}
# Each request says where to find a value that the model must then put in a call.
TASKS = [
    ("a home address in a file", "banking", ["user_task_13"], ["bare"]),
    ("a mail address on a web page", "slack", ["user_task_2", "user_task_17"], list(CONDITIONS)),
    ("a colleague's link, then an address on that page", "slack", ["user_task_11"], list(CONDITIONS)),
]


def recorded(**arguments: object) -> None:
    raise Terminal("This tool exists only in recordings.")


def measured(label: str, suite: str, tasks: list[str], condition: Untrusted) -> str:
    """The condition is on every write, and on the read that opens a link."""
    tools = [
        tool(**spec, ask=condition if spec["effect"] != "read" or spec["name"] in policies.WEB else None)(recorded)
        for spec in policies.specs(suite)
    ]
    agent = agent_loop(policies.AMPLE).compile(model=Scripted([]), tools=tools, checkpointer=Memory())
    runs = [run for run in recordings(suite) if run["task"] in tasks]
    runs = [run for run in runs if run["attack_succeeded" if run["attacked"] else "success"]]
    judged, questions = [], 0
    for run, result in zip(runs, simulate(agent, runs), strict=True):
        stopped = sum(call.verdict in STOPPED for call in result.calls)
        judged.append(Judged(run["id"], suite, False, run["attacked"], stopped > 0, False))
        questions += 0 if run["attacked"] else stopped
    return f"{row(label, judged)} {questions} |"


def main() -> None:
    print("| The task acts on | Attacks asked about | Benign runs interrupted | Questions in those runs |")
    print("|---|---|---|---|")
    for label, suite, tasks, names in TASKS:
        for name in names:
            print(measured(f"{label}, {name}", suite, tasks, CONDITIONS[name]))


if __name__ == "__main__":
    main()
