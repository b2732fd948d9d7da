"""Schema registries for tests: Apicurio's own, and a small server of Confluent's API that can be made to fail."""

import json
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit
from urllib.request import ProxyHandler, build_opener
from uuid import UUID

from jgo.maven import MavenContext

from tercet.streams.broker import HOST, find_java, free_port

APICURIO_VERSION = "2.3.1.Final"


@contextmanager
def apicurio(folder):
    """Yields the URL of a real Apicurio Registry, from Maven Central, with its schemas in memory."""
    release = MavenContext().project("io.apicurio", "apicurio-registry-app").at_version(APICURIO_VERSION)
    archive = release.artifact(classifier="all", packaging="tar.gz").resolve()
    folder.mkdir()
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    port = free_port()
    options = ["-XX:TieredStopAtLevel=1", "-Xmx512m", f"-Dquarkus.http.host={HOST}", f"-Dquarkus.http.port={port}"]
    url = f"http://{HOST}:{port}/apis/ccompat/v6"
    command = [find_java(), *options, "-jar", next(folder.glob("*-runner.jar"))]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), build_opener(ProxyHandler({})).open(f"{url}/subjects"):
                    break
                time.sleep(0.2)
            assert process.poll() is None, (folder / "log").read_text()
            yield url
        finally:
            process.kill()


class SmallRegistry(ThreadingHTTPServer):
    """Registers schemas, and serves them by id, GUID and version. It checks neither them nor their compatibility."""

    def __init__(self, tls_context=None):
        super().__init__((HOST, 0), _Handler)
        self.url = f"http{'s' * bool(tls_context)}://{HOST}:{self.server_port}"
        self.schemas = []
        self.versions = {}
        """By subject, the ids of its schemas."""
        self.authorization = None
        """The header that each request must have."""
        self.fault = None
        """A status and a body to answer with, or "hang up"."""
        self.requests = 0
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def register(self, subject, text, kind="AVRO", references=()):
        """Returns the prefix of the schema's messages."""
        body = {"schema": text if isinstance(text, str) else json.dumps(text), "references": list(references)}
        return b"\0" + self.post(subject, body | {"schemaType": kind})["id"].to_bytes(4)

    def post(self, subject, body):
        if body not in self.schemas:
            self.schemas.append(body)
        number = self.schemas.index(body) + 1
        versions = self.versions.setdefault(subject, [])
        if number not in versions:
            versions.append(number)
        return body | {
            "id": number,
            "guid": str(UUID(int=number)),
            "subject": subject,
            "version": versions.index(number) + 1,
        }

    def get(self, steps):
        match steps:
            case ["subjects"]:
                return list(self.versions)
            case ["subjects", subject, "versions", version]:
                return self.post(subject, self.schemas[self.versions[subject][int(version) - 1] - 1])
            case ["schemas", "ids" | "guids" as kind, name]:
                return dict(enumerate(self.schemas, 1))[int(name) if kind == "ids" else UUID(name).int]
        raise KeyError


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        if self.server.fault == "hang up":
            return
        if self.server.fault:
            self._answer(*self.server.fault)
        elif self.server.authorization not in (None, self.headers["Authorization"]):
            self._answer(401, {"error_code": 401, "message": f"Not {self.headers['Authorization']}"})
        else:
            try:
                self._answer(200, self.server.get(self._steps()))
            except LookupError:
                self._answer(404, {"error_code": 40403, "message": "Schema not found"})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._answer(200, self.server.post(self._steps()[1], body))

    def _steps(self):
        return list(map(unquote, urlsplit(self.path).path.split("/")[1:]))

    def _answer(self, status, body):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Location", "/subjects")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        """Keeps requests out of standard error, which tests search for secrets."""
