"""interlock, with every default check on. Only the budget's numbers are raised."""

from interlock import Principal, checkpointers, models, tool
from interlock.graphs import agent_loop
from interlock.guards import Budget

from .job import INSTRUCTIONS, KEY, REQUEST, Job

_ANA = Principal("ana")


def _model(job):
    if job.api == "anthropic":
        return models.Anthropic("mock", base_url=job.url, api_key=KEY, window=200_000)
    if job.api != "scripted":
        return models.OpenAI("mock", base_url=f"{job.url}/v1", api_key=KEY, api=job.api, window=200_000)

    def reply(prompt):
        if call := job.next_call(prompt.messages[-1].text):
            return models.Propose(call[1], **call[2])
        return job.answer(message.text for message in prompt.messages if message.role == "result")

    # No peer shortens the history, so the window is too large for us to.
    return models.Scripted([reply] * (job.turns + 1), window=10**9)


def _checkpointer(job):
    if job.store == "memory":
        return checkpointers.Memory()
    if job.store == "sqlite":
        store = checkpointers.SQLite(job.place)
    else:
        store = checkpointers.Postgres(job.place, connections=job.connections)
    job.cleanup.callback(store.close)
    return store


def _tools(job):
    if type(job) is Job:
        return [tool(effect="read")(job.tool())]
    from interlock.guards import Arg, Called, Lookup, Now, Total, User

    from .refunds import LIMIT, STATUSES, WINDOW

    search_orders, get_order, refund, look_up = job.tools(checked_by_framework=True)
    order = Lookup(tool(effect="read")(look_up), order_id=Arg("order_id"))
    rules = [
        Called("get_order", order_id=Arg("order_id")),
        order["customer"] == User()["id"],
        order["status"].is_in(STATUSES),
        Now() - order["placed"] <= WINDOW,
        Arg("amount") <= order["total"],
    ]
    write = tool(effect="write", require=rules, ask=Total("amount") > LIMIT)
    return [tool(effect="read")(search_orders), tool(effect="read")(get_order), write(refund)]


def build(job):
    agent = agent_loop(Budget(turns=job.turns + 1, calls=job.turns + 1, tokens=10**12)).compile(
        model=_model(job),
        tools=_tools(job),
        instructions=INSTRUCTIONS,
        checkpointer=_checkpointer(job),
    )

    async def arun(run_id):
        return (await agent.arun(REQUEST, run_id, _ANA)).output

    return arun if job.awaited else lambda run_id: agent.run(REQUEST, run_id, _ANA).output
