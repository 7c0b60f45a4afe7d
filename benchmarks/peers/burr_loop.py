"""A floor: Apache Burr, a state machine with no agent in it. It validates nothing."""

from burr.core import ApplicationBuilder, GraphBuilder, action, default, when
from burr.core.persistence import SQLitePersister

from .job import REQUEST, answer, number_after


def build(job):
    read_page = job.tool()

    @action(reads=["messages"], writes=["messages", "done"])
    def model(state):
        messages = state["messages"]
        if (number := number_after(messages[-1]["content"])) < job.turns:
            return state.append(messages={"role": "assistant", "arguments": {"number": number}}).update(done=False)
        text = answer(message["content"] for message in messages if message["role"] == "tool")
        return state.append(messages={"role": "assistant", "content": text}).update(done=True)

    @action(reads=["messages"], writes=["messages"])
    def call(state):
        return state.append(messages={"role": "tool", "content": read_page(**state["messages"][-1]["arguments"])})

    @action(reads=[], writes=[])
    def end(state):
        return state

    edges = ("model", "end", when(done=True)), ("model", "call", default), ("call", "model")
    graph = GraphBuilder().with_actions(model=model, call=call, end=end).with_transitions(*edges).build()
    if persister := job.store == "sqlite" and SQLitePersister(job.place):
        job.cleanup.callback(persister.cleanup)
        persister.connection.execute("PRAGMA journal_mode = WAL")
        persister.initialize()

    def run(run_id):
        builder = ApplicationBuilder().with_graph(graph).with_entrypoint("model").with_identifiers(app_id=run_id)
        builder = builder.with_state(messages=[{"role": "user", "content": REQUEST}])
        application = (builder.with_state_persister(persister) if persister else builder).build()
        return application.run(halt_after=["end"])[2]["messages"][-1]["content"]

    return run
