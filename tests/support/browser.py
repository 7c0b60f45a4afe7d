"""Real Chromium for tests."""

import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    """Module-scoped: while Playwright is up it keeps an event loop running, and `asyncio.run` fails on its thread."""
    playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=program)
        yield chromium
        chromium.close()
