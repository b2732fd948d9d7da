"""Fixtures for the tests of the site."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from streams.rig import PATIENCE_S


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def shared_page(browser):
    """A new page starts a new process, which takes longer than most tests do."""
    page = browser.new_page()
    page.set_default_timeout(1000 * PATIENCE_S)
    return page


@pytest.fixture
def page(shared_page):
    """It must meet no script error, break no rule of its policy, and ask for nothing but its own site."""
    errors = []
    listeners = {
        "pageerror": lambda error: errors.append(error.stack),
        "console": lambda message: "Content Security Policy" in message.text and errors.append(message.text),
        "request": lambda request: request.url.startswith("http://127.0.0.1:") or errors.append(request.url),
    }
    for event, listener in listeners.items():
        shared_page.on(event, listener)
    shared_page.set_viewport_size({"width": 1100, "height": 700})
    yield shared_page
    for event, listener in listeners.items():
        shared_page.remove_listener(event, listener)
    shared_page.goto("about:blank")
    assert not errors
