"""The site in a thread of the tests' process, and ways to work its pages in Chromium."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import contextmanager

from playwright.sync_api import expect
from streams.rig import PATIENCE_S

from tercet.cli.ui.access import Access
from tercet.cli.ui.server import serving

PHONE = {"width": 360, "height": 740}
DRAWN_PANEL = "#panel[aria-busy=false]:not(:has([data-more]))"

expect.set_options(timeout=1000 * PATIENCE_S)


@contextmanager
def site_of(source, access=None):
    """Serves a source on a free loopback port, and yields the address."""
    address = Future()
    stop = threading.Event()

    async def serve():
        async with serving(source, access or Access("127.0.0.1"), "127.0.0.1", 0) as served:
            address.set_result(served)
            await asyncio.to_thread(stop.wait)

    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    try:
        yield address.result(PATIENCE_S)
    finally:
        stop.set()
        thread.join()


def open_series(page, address):
    page.goto(address)
    page.wait_for_selector(DRAWN_PANEL)
    page.wait_for_selector("#chart canvas")


def chart_data(page):
    """What the page's chart is drawn from."""
    return page.request.get(page.url.replace("/series?", "/chart?")).json()


def drag(page, first_share, last_share):
    """Presses at one share of the chart's width, and lets go at another."""
    page.locator(".u-over").scroll_into_view_if_needed()
    box = page.locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + first_share * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + last_share * box["width"], box["y"] + 50, steps=2)
    page.mouse.up()


def pixels_of(page, colour):
    """How many of the chart's pixels have one of the style sheet's colours."""
    script = """name => {
        const hex = getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
        const rgb = [1, 3, 5].map(at => parseInt(hex.slice(at, at + 2), 16));
        const canvas = document.querySelector("canvas");
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        let count = 0;
        for (let at = 0; at < data.length; at += 4) count += rgb.every((each, n) => Math.abs(data[at + n] - each) < 4);
        return count;
    }"""
    return page.evaluate(script, colour)
