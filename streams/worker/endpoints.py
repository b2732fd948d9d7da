"""The worker's HTTP server: /metrics, /healthz and /readyz."""

import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, disable_created_metrics, generate_latest

from ...schemas.errors import TercetError


def serve(host: str, port: int, is_ready: Callable[[], bool]) -> ThreadingHTTPServer:
    """On a thread of its own. `/healthz` needs no test, because a worker that stalls exits."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            status = {"/metrics": 200, "/healthz": 200, "/readyz": 200 if is_ready() else 503}.get(path, 404)
            body = generate_latest() if path == "/metrics" else self.responses[status][0].encode()
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            """Scrapes are not news."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    disable_created_metrics()  # in this format, each would be stored as one more gauge
    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise TercetError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
    return server
