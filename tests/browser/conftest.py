"""Fixtures for the tests that drive the web UI in Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

import scenario
from processes import CHROMIUM, Home, Target
from web_ui import WebUi

# The timeout is generous, because only a failing test waits for all of it.
expect.set_options(timeout=30_000)

REPORT_VIOLATIONS = """addEventListener("securitypolicyviolation", (event) => {
    reportError(new Error(`${event.violatedDirective} refused ${event.blockedURI}`));
});"""


# The scope is one module, because Playwright occupies the thread's event loop while it runs, and
# the SDK's tests need that loop.
@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    environment = {"HOME": str(tmp_path_factory.mktemp("chromium")), "PATH": "/usr/bin:/bin"}
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, env=environment, args=["--disable-gpu"]
        )


@pytest.fixture
def home(tmp_path):
    with Home(tmp_path, scenario.FILES) as home:
        yield home


@pytest.fixture
def target(home):
    return Target(home)


@pytest.fixture
def page(chromium):
    """A page in a new browser profile.

    An uncaught error or a Content Security Policy violation fails the test.
    """
    errors = []
    # Motion is reduced, because without a GPU an animated spinner keeps a core busy.
    options = {"viewport": {"width": 1360, "height": 900}, "reduced_motion": "reduce"}
    with chromium.new_context(locale="en-US", **options) as context:
        context.add_init_script(REPORT_VIOLATIONS)
        context.on("weberror", lambda event: errors.append(event.error.stack))
        yield context.new_page()
    assert errors == []


@pytest.fixture
def ui(page):
    return WebUi(page)


@pytest.fixture
def admin(ui, target):
    """The UI, signed in with the target's admin key."""
    ui.sign_in(target.origin, target.admin_key)
    return ui
