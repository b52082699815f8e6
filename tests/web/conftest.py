from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.web.browser import CHROMIUM, chromium
from tests.web.console import Site

expect.set_options(timeout=20_000)


# For one module only: Playwright keeps an asyncio loop running on the main thread, which other tests cannot live with.
@pytest.fixture(scope="module")
def context():
    if CHROMIUM is None:
        pytest.skip("needs Chromium")
    with chromium() as browser:
        yield browser.new_context(reduced_motion="reduce", viewport={"width": 900, "height": 600})


@pytest.fixture
def site():
    with ExitStack() as stack:
        yield Site(stack)


@pytest.fixture
def visit(site, context):
    """Opens a page. Any uncaught error, breach of the content policy or request to another origin fails the test."""
    faults = []

    def open_page(session=None, role="operator"):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(site.relay.origin) or faults.append(sent.url))
        if session is None:
            page.goto(site.relay.origin)
        else:
            page.goto(f"{site.relay.origin}/#token={site.tokens[role]}&session={session.id}")
            page.wait_for_selector(".usage")
        return page

    yield open_page
    for page in context.pages:
        page.close()
    assert faults == []
