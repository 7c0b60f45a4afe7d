"""interlock, with every default check on. Only the budget's numbers are raised."""

from interlock import checkpointers, models, tool
from interlock.graphs import agent_loop
from interlock.guards import Budget

from .job import INSTRUCTIONS, KEY, REQUEST, answer, number_after


def _model(job):
    if job.api == "anthropic":
        return models.Anthropic("mock", base_url=job.url, api_key=KEY, window=200_000)
    if job.api != "scripted":
        return models.OpenAI("mock", base_url=f"{job.url}/v1", api_key=KEY, api=job.api, window=200_000)

    def reply(prompt):
        if (number := number_after(prompt.messages[-1].text)) < job.turns:
            return models.Propose("read_page", number=number)
        return answer(message.text for message in prompt.messages if message.role == "result")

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


def build(job):
    agent = agent_loop(Budget(turns=job.turns + 1, calls=job.turns + 1, tokens=10**12)).compile(
        model=_model(job),
        tools=[tool(effect="read")(job.tool())],
        instructions=INSTRUCTIONS,
        checkpointer=_checkpointer(job),
    )

    async def arun(run_id):
        return (await agent.arun(REQUEST, run_id)).output

    return arun if job.awaited else lambda run_id: agent.run(REQUEST, run_id).output
