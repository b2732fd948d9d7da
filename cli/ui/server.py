"""The site's addresses, on aiohttp. It answers only GET. Views run in a few threads, which bounds their memory."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from ...schemas.errors import TercetError
from ...schemas.records import REASONS
from ...schemas.text import for_terminal
from ...schemas.time import iso
from . import drawing
from .access import Access
from .explanations import explanation
from .overview import overview
from .queries import Query, link
from .question import question_page
from .search import Searches
from .series import chart, series_page
from .source import NotFound, Source

log = logging.getLogger(__name__)

_FOLDER = Path(__file__).parent
_VIEW_THREADS = 3
_SWITCH_INTERVAL_S = 0.0005  # by default, a view would wait 5 ms for the reading thread after each call to SQLite
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class View(NamedTuple):
    """What one address serves."""

    values: Callable[[Source, Query], dict[str, Any]]
    template: str | None
    """Without one, the values are sent as JSON."""
    is_page: bool = False
    """Whether it is a whole page, and not a part of one."""


class Site:
    """Renders the views of one source."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.views = {
            "/": View(overview, "overview.html", is_page=True),
            "/series": View(series_page, "series.html", is_page=True),
            "/question": View(question_page, "question.html", is_page=True),
            "/chart": View(chart, None),
            "/explanation": View(explanation, "explanation.html"),
            "/matches": View(Searches(), "matches.html"),
        }
        self._templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
            autoescape=True,
            auto_reload=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.globals.update(source=source, link=link, REASONS=REASONS, SIGNS=drawing.SIGNS)
        self._templates.filters.update(
            number=drawing.number,
            percent=drawing.percent,
            sentence=drawing.sentence,
            crossing=drawing.crossing,
            iso=iso,
            printable=for_terminal,
            time=lambda moment: drawing.local_time(moment, source.zone),
            age=lambda moment: drawing.age(moment, source.zone),
        )

    def render(self, view: View, given: dict[str, str]) -> web.Response:
        """Blocks. A failure is answered with its message, in the view's own form."""
        query = Query(self._source, given)
        try:
            return self._respond(view.template, view.values(self._source, query), query, 200)
        except TercetError as error:
            message = drawing.sentence(str(error).removeprefix("--like: "))
            status = 404 if isinstance(error, NotFound) else 400
        except Exception:
            log.exception(f"A view has failed, for {given}")
            message = "This view has failed. The server's log says why."
            status = 500
        template = view.template and ("failed.html" if view.is_page else "failed_part.html")
        return self._respond(template, {"error": message}, query, status)

    def _respond(self, template: str | None, values: dict[str, Any], query: Query, status: int) -> web.Response:
        if template is None:
            return web.Response(body=msgspec.json.encode(values), status=status, content_type="application/json")
        html = self._templates.get_template(template).render(values, query=query.given)
        return web.Response(text=html, status=status, content_type="text/html")


def make_app(source: Source, access: Access) -> web.Application:
    """Returns the site as an aiohttp application."""
    site = Site(source)
    threads = ThreadPoolExecutor(_VIEW_THREADS, "view")

    async def show(view: View, request: web.Request) -> web.Response:
        return await asyncio.get_running_loop().run_in_executor(threads, site.render, view, dict(request.query))

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == "/healthz":  # a probe knows neither the name nor the token
            return await handler(request)
        if not access.knows_host(request.headers.get("Host", "")):
            raise web.HTTPMisdirectedRequest(text="This site has another name. To allow this one, give --url.\n")
        if not access.admits(request.headers.get("Authorization", "")):
            raise web.HTTPUnauthorized(
                text="Give the token as the password, with any user name.\n",
                headers={"WWW-Authenticate": 'Basic realm="Tercet", charset="UTF-8"'},
            )
        return await handler(request)

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)
        response.headers["Cache-Control"] = "no-cache" if request.path.startswith("/static/") else "no-store"

    app = web.Application(middlewares=[guard])
    app.on_response_prepare.append(add_headers)
    for path, view in site.views.items():
        app.router.add_get(path, partial(show, view))
    app.router.add_get("/healthz", health)
    app.router.add_static("/static", _FOLDER / "static")
    return app


@asynccontextmanager
async def serving(source: Source, access: Access, host: str, port: int) -> AsyncIterator[str]:
    """Serves the site and fills its source until the block ends. Yields its address."""
    runner = web.AppRunner(make_app(source, access), access_log=None, shutdown_timeout=1, handler_cancellation=True)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise TercetError(f"cannot listen on {host}:{port} ({reason}): choose another --port or --host") from None
        source.start()
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}/"
    finally:
        source.stopping.set()
        await runner.cleanup()


def serve(source: Source, access: Access, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Serves until SIGINT or SIGTERM. `announce` is given the address."""

    async def serve_until_signal() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with serving(source, access, host, port) as address:
            announce(address)
            await stop.wait()

    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    asyncio.run(serve_until_signal())
