"""The Compose file's workers, miner, relay and Prometheus, run outside containers."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import psutil
import synthetic
import yaml
from deploy.shipped import COMPOSE, DEPLOY, read, variables
from streams.rig import App, wait_for

from tercet.streams.broker import HOST, free_port
from tercet.streams.kafka.produce import produce


class Stack(App):
    """An app whose services run the commands of the Compose file, as local processes."""

    def __init__(self, address, folder):
        super().__init__(address, folder, partitions=2)
        self.ports = {"worker": free_port(), "relay": free_port()}
        self.source = f"readings-{self.kafka.app}"
        self.admin.create_topics({self.source: {"num_partitions": 1}})
        self.prometheus_port = free_port()
        self._services = []
        self.environment = os.environ | variables("tercet.env")
        self.environment |= {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "TERCET_BROKER": address,
            "TERCET_APP": self.kafka.app,
            "TERCET_LAYERS": synthetic.LAYERS,
            "TERCET_EPISODES": "256",
            "TERCET_IDLE": "1h",
        }

    def start_service(self, name):
        """Starts the worker, the relay or the miner. Later flags win, which keeps the ports on loopback."""
        own = ["--ranks", "1", "--forecasts", "--gep-runs", "2", "--gep-generations", "2"]
        if name in self.ports:
            own = ["--metrics-host", HOST, "--metrics-port", str(self.ports[name])]
        service = COMPOSE["services"][name]
        command = [self.source if "RELAY_TOPIC" in word else word for word in service["command"]]
        environment = self.environment | (variables("relay.env") if "relay.env" in service["env_file"] else {})
        self._services.append(self.start(name, "tercet", *command, *own, environment=environment))

    def write_source(self, messages):
        produce(self.kafka, self.source, ((0, None, message) for message in messages))

    def start_prometheus(self):
        """Starts Prometheus with the shipped rules, but with shorter intervals and no DNS."""
        settings = read("prometheus/prometheus.yml")
        settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "2s"}
        settings["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in settings["rule_files"]]
        [job] = settings["scrape_configs"]
        names = [lookup["names"][0] for lookup in job.pop("dns_sd_configs")]
        job["static_configs"] = [
            {"targets": [f"{HOST}:{self.ports[name]}"], "labels": {"__meta_dns_name": name}} for name in names
        ]
        (self.folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=samples"]
        self._services.append(
            self.start("prometheus", "prometheus", *flags, f"--web.listen-address={HOST}:{self.prometheus_port}")
        )

    def start(self, name, *command, environment=None):
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=environment or self.environment,
            )
        self.callback(_kill_with_children, process)
        return process

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def logs(self):
        return "\n\n".join(f"{path.name}:\n{path.read_text()[-3000:]}" for path in self.folder.glob("*.log"))

    def wait_for(self, condition):
        """Waits for a condition, and fails at once if a service has exited."""

        def is_met():
            assert all(service.poll() is None for service in self._services), self.logs()
            with suppress(OSError):  # a port that is not open yet
                return condition()

        return wait_for(is_met, self.logs)

    def get(self, port, path):
        with build_opener(ProxyHandler({})).open(f"http://{HOST}:{port}{path}", timeout=30) as page:
            return page.read().decode()

    def api(self, endpoint, **parameters):
        return json.loads(self.get(self.prometheus_port, f"/api/v1/{endpoint}?{urlencode(parameters)}"))["data"]

    def query(self, expression):
        return [float(found["value"][1]) for found in self.api("query", query=expression)["result"]]


def _kill_with_children(process):
    """MPI's ranks are in process groups of their own."""
    if process.poll() is None:
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        process.kill()
        process.wait()
