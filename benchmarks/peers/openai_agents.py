"""The OpenAI Agents SDK. Its sessions store the conversation, not a run that can be resumed."""

import json

import agents
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from .job import INSTRUCTIONS, KEY, REQUEST


class Scripted(agents.Model):
    def __init__(self, job):
        self.job = job

    async def get_response(self, system_instructions, input, *args, **settings):
        if call := self.job.next_call(input[-1].get("output", "")):
            arguments = json.dumps(call[2])
            item = ResponseFunctionToolCall(
                type="function_call", call_id=f"c{call[0]}", name=call[1], arguments=arguments
            )
        else:
            text = self.job.answer(each["output"] for each in input if "output" in each)
            content = [ResponseOutputText(type="output_text", text=text, annotations=[])]
            item = ResponseOutputMessage(type="message", id="m", role="assistant", status="completed", content=content)
        return agents.ModelResponse([item], agents.Usage(), None)

    def stream_response(self, *args, **settings):
        raise NotImplementedError("No row streams.")


def _model(job):
    if job.api == "scripted":
        return Scripted(job)
    from openai import AsyncOpenAI

    kind = agents.OpenAIChatCompletionsModel if job.api == "chat" else agents.OpenAIResponsesModel
    return kind("mock", AsyncOpenAI(base_url=f"{job.url}/v1", api_key=KEY))


def _sessions(job):
    """A function from a run's id to its session."""
    if job.store == "memory":
        return lambda run_id: None
    if job.store == "sqlite":
        # A session opens connections of its own. One serves every run, so that none pays for that.
        session = agents.SQLiteSession("", job.place)
        job.cleanup.callback(session.close)

        def renamed(run_id):
            session.session_id = run_id
            return session

        return renamed

    from agents.extensions.memory import SQLAlchemySession
    from sqlalchemy.ext.asyncio import create_async_engine

    url = job.place.replace("postgresql:", "postgresql+asyncpg:")
    engine = create_async_engine(url, pool_size=job.connections, max_overflow=0, pool_timeout=600)
    job.cleanup.callback(lambda: job.wait(engine.dispose()))
    job.wait(SQLAlchemySession("set-up", engine=engine, create_tables=True).get_items())
    return lambda run_id: SQLAlchemySession(run_id, engine=engine)


def build(job):
    agents.set_tracing_disabled(True)
    agent = agents.Agent(
        "reader", instructions=INSTRUCTIONS, model=_model(job), tools=[*map(agents.function_tool, job.tools())]
    )
    session = _sessions(job)

    def call(method, run_id):
        return method(agent, REQUEST, max_turns=job.turns + 1, session=session(run_id))

    async def arun(run_id):
        return (await call(agents.Runner.run, run_id)).final_output

    return arun if job.awaited else lambda run_id: call(agents.Runner.run_sync, run_id).final_output
