"""pydantic-ai, which stores nothing by itself."""

from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart, UsageLimits
from pydantic_ai.models.function import FunctionModel

from .job import INSTRUCTIONS, KEY, REQUEST

UNLIMITED = UsageLimits(request_limit=None)


def model(job):
    if job.api == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return AnthropicModel("mock", provider=AnthropicProvider(base_url=job.url, api_key=KEY))
    if job.api != "scripted":
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.openai import OpenAIProvider

        kind = OpenAIChatModel if job.api == "chat" else OpenAIResponsesModel
        return kind("mock", provider=OpenAIProvider(base_url=f"{job.url}/v1", api_key=KEY))

    async def reply(messages, info):
        if call := job.next_call(messages[-1].parts[-1].content):
            part = ToolCallPart(call[1], call[2], f"c{call[0]}")
        else:
            parts = (part for message in messages for part in message.parts)
            part = TextPart(job.answer(part.content for part in parts if part.part_kind == "tool-return"))
        # Without a usage, FunctionModel would estimate one from the whole history on every turn.
        return ModelResponse([part], usage=RequestUsage(input_tokens=1, output_tokens=1))

    return FunctionModel(reply)


def entry_point(job, agent):
    def run(run_id):
        return agent.run_sync(REQUEST, usage_limits=UNLIMITED).output

    async def arun(run_id):
        return (await agent.run(REQUEST, usage_limits=UNLIMITED)).output

    return arun if job.awaited else run


def build(job):
    return entry_point(job, Agent(model(job), name="reader", instructions=INSTRUCTIONS, tools=job.tools()))
