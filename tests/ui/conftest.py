"""Fixtures for the tests of the site."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from ui.sites import checked_page, launch


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def page(browser):
    with checked_page(browser) as checked:
        yield checked
