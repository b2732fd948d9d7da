"""The HTTP server of a worker or a relay: its metrics for Prometheus, and its probes."""

import socket
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, disable_created_metrics, generate_latest

from ..schemas.errors import TercetError


def serve(host: str, port: int, is_ready: Callable[[], bool]) -> ThreadingHTTPServer:
    """Serves /metrics, /healthz and /readyz on a thread of its own. Raises TercetError if it cannot bind the port.

    /healthz always answers 200, because a process that stalls exits.
    """

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path not in ("/metrics", "/healthz", "/readyz"):
                status = HTTPStatus.NOT_FOUND
            elif path == "/readyz" and not is_ready():
                status = HTTPStatus.SERVICE_UNAVAILABLE
            else:
                status = HTTPStatus.OK
            body = generate_latest() if path == "/metrics" else status.phrase.encode()
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            """Keeps requests out of the log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    disable_created_metrics()  # Prometheus would store each `_created` sample as one more gauge
    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise TercetError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
    return server
