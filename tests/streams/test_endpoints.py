"""The worker's HTTP server, and its limit on open files."""

import resource
import socket
from urllib.request import ProxyHandler, build_opener

import pytest

from tercet.streams.endpoints import serve
from tercet.streams.worker.process import _raise_open_file_limit


@pytest.mark.parametrize(("host", "in_url"), [("127.0.0.1", "127.0.0.1"), ("::1", "[::1]")])
def test_metrics_are_served_on_either_kind_of_address(host, in_url):
    try:
        socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0]).close()
    except OSError:
        pytest.skip(f"this machine has no {host}")
    with serve(host, 0, is_ready=lambda: True) as server:
        with build_opener(ProxyHandler({})).open(f"http://{in_url}:{server.server_port}/metrics") as page:
            assert b"tercet_ticks_total" in page.read()
        server.shutdown()


def test_the_usual_limit_on_open_files_is_raised():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (512, before[1]))
        _raise_open_file_limit()
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 512
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
