"""The work that every framework is given. A cold start imports this, so it imports next to nothing."""

from contextlib import ExitStack
from importlib import import_module

INSTRUCTIONS, REQUEST, KEY = "You read pages.", "Read every page.", "dummy-key"
RESULT_BYTES = 1024

_PROSE = " ".join(format(n * 2654435761 % 16 ** (2 + n % 7), "x") for n in range(1000))


def page(number):
    """1 KB of text that starts with the page's number."""
    return f"PAGE#{number} {_PROSE[number * 7 % 4000 :]}"[:RESULT_BYTES]


def number_after(result):
    """The page to ask for next. Like a real one, a scripted model knows only what it is sent."""
    return int(result[5 : result.index(" ")]) + 1 if result.startswith("PAGE#") else 0


def answer(results):
    """The final answer, which shows whether the model was sent every result whole."""
    return f"I read {sum(result == page(number) for number, result in enumerate(results))} pages."


class Job:
    """`store` is "memory", "sqlite" or "postgres", at `place`. `api` is "scripted", or an SDK's, served at `url`."""

    def __init__(
        self, turns, store="memory", place="", api="scripted", url="", awaited=False, async_tool=False, connections=10
    ):
        self.turns, self.store, self.place, self.api, self.url = turns, store, place, api, url
        self.awaited, self.async_tool, self.connections = awaited, async_tool, connections
        self.cleanup = ExitStack()
        self._asked, self._runs, self._loop = [], 0, None

    def tool(self):
        def read_page(number: int) -> str:
            """Read one page."""
            self._asked.append(number)
            return page(number)

        async def aread_page(number: int) -> str:
            """Read one page."""
            return read_page(number)

        aread_page.__name__ = "read_page"
        return aread_page if self.async_tool else read_page

    def tools(self):
        return [self.tool()]

    def next_call(self, result):
        """The number, tool and arguments of the call that follows this result; or None, when it is time to answer."""
        number = number_after(result)
        return (number, "read_page", {"number": number}) if number < self.turns else None

    def answer(self, results):
        return answer(results)

    def wait(self, awaitable):
        if self._loop is None:
            import asyncio

            self._loop = asyncio.new_event_loop()
        return self._loop.run_until_complete(awaitable)

    def enter(self, manager):
        """Keep an async context manager open until the job is cleaned up."""
        value = self.wait(manager.__aenter__())
        self.cleanup.callback(lambda: self.wait(manager.__aexit__(None, None, None)))
        return value

    def start(self, module):
        self._run = import_module(f".{module}", __package__).build(self)
        return self

    def perform(self, runs=1):
        """Make so many runs at once, and check that each did all the work."""
        self._asked.clear()
        ids = [f"run-{n}" for n in range(self._runs, self._runs + runs)]
        self._runs += runs
        answers = self.wait(self._together(ids)) if self.awaited else [self._run(each) for each in ids]
        assert answers == [f"I read {self.turns} pages."] * runs, set(answers)
        assert sorted(self._asked) == sorted([*range(self.turns)] * runs), "a call was missed or repeated"

    async def _together(self, ids):
        import asyncio

        return await asyncio.gather(*map(self._run, ids))

    @property
    def payload(self):
        """The bytes of all results so far."""
        return self._runs * self.turns * RESULT_BYTES
