"""LangChain's `create_agent`. In memory it has no checkpointer, which is faster than `InMemorySaver`."""

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from .job import INSTRUCTIONS, KEY, REQUEST


class Scripted(BaseChatModel):
    job: object

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **settings):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **settings):
        if call := self.job.next_call(messages[-1].content):
            reply = AIMessage("", tool_calls=[{"id": f"c{call[0]}", "name": call[1], "args": call[2]}])
        else:
            reply = AIMessage(self.job.answer(message.content for message in messages if message.type == "tool"))
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **settings):
        return self._generate(messages)


def _model(job):
    if job.api == "scripted":
        return Scripted(job=job)
    if job.api == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(model="mock", base_url=job.url, api_key=KEY, max_tokens=1000)
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="mock", base_url=f"{job.url}/v1", api_key=KEY, use_responses_api=job.api == "responses")


def _checkpointer(job):
    if job.store == "memory":
        return None
    if job.store == "sqlite":
        from langgraph.checkpoint.sqlite import SqliteSaver
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        if job.awaited:
            return job.enter(AsyncSqliteSaver.from_conn_string(job.place))
        return job.cleanup.enter_context(SqliteSaver.from_conn_string(job.place))

    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg_pool import AsyncConnectionPool

    settings = {"autocommit": True, "prepare_threshold": 0}
    pool = job.enter(AsyncConnectionPool(job.place, min_size=job.connections, kwargs=settings, timeout=600, open=False))

    async def set_up():
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        return saver

    return job.wait(set_up())


def build(job, **options):
    saver = _checkpointer(job)
    agent = create_agent(_model(job), job.tools(), system_prompt=INSTRUCTIONS, checkpointer=saver, **options)
    # By default the next step starts while the last is still being stored.
    durability = {"durability": "sync"} if saver else {}

    def call(method, run_id):
        config = {"recursion_limit": 10**6, "configurable": {"thread_id": run_id}}
        return method({"messages": [("user", REQUEST)]}, config, **durability)

    async def arun(run_id):
        return (await call(agent.ainvoke, run_id))["messages"][-1].text

    return arun if job.awaited else lambda run_id: call(agent.invoke, run_id)["messages"][-1].text
