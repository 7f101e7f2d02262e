import pytest
from playwright.sync_api import expect

from tests.service.dashboard.browser import chromium
from tests.service.dashboard.stories import fill
from tests.service.processes import Server
from tests.tools import require

PATIENCE_MS = 90_000  # only keeps a broken test from hanging

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="package")
def browser():
    with chromium(require("chromium")) as running:
        yield running


@pytest.fixture
def page(browser):
    """Fails its test on any error in the console, but for requests that end as `page.may_fail_with` lists."""
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        page, errors = context.new_page(), []
        page.may_fail_with = []
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
        yield page

    def expected(error):
        return error.startswith("Failed to load resource") and any(end in error for end in page.may_fail_with)

    assert [error for error in errors if not expected(error)] == []


@pytest.fixture(scope="package")
def staged(tmp_path_factory):
    """A scripted server that holds the jobs of `stories`."""
    with Server(tmp_path_factory.mktemp("dashboard"), scripted=True) as running:
        fill(running.home)
        yield running
