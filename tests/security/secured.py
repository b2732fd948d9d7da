"""One real broker with an authorizer and a listener for each protocol, and apps that hold only given ACLs on it."""

import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import trustme
from cryptography.hazmat.primitives import serialization
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ResourcePattern,
    ResourceType,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from mined import run
from security.token_server import AUDIENCE, CLIENT_SECRET, ISSUER
from streams.rig import wait_for

from tercet.schemas.topics import Acl
from tercet.streams.broker import HOST, LocalBroker, fetch_jars, free_port

USER = "svc"
PASSWORD = "pa55 wörd=$ecret"
PASSPHRASE = "open-sesame-42"
AWS_SECRET = "made-up-pa55"
AWS_REGION = "eu-west-1"
_PROTOCOLS = {"TLS": "SSL", "MUTUAL": "SSL", "LOGIN": "SASL_SSL", "CLEAR": "SASL_PLAINTEXT", "IAM": "SASL_SSL"}
_PROBES = ("Metadata", "FindCoordinator", "Heartbeat", "AddOffsetsToTxn")
"""The requests by which Tercet checks that it has an ACL."""
_OPERATIONS = {"DescribeConfigs": "DESCRIBE_CONFIGS"}


def pkcs8(certificate, passphrase=None):
    """Returns a certificate's key as PKCS #8, the only form that Kafka reads."""
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    lock = serialization.BestAvailableEncryption(passphrase.encode()) if passphrase else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)


def write_secrets(folder):
    """Writes two certificate authorities, a server's and a client's certificate and key, and a password file."""
    authority = trustme.CA()
    server = authority.issue_cert(HOST)
    client = authority.issue_cert("svc.example", common_name=USER)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other-ca.pem")
    (folder / "server.pem").write_bytes(pkcs8(server) + server.cert_chain_pems[0].bytes())
    client.cert_chain_pems[0].write_to_path(folder / "client.pem")
    (folder / "client.key").write_bytes(pkcs8(client, PASSPHRASE))
    (folder / "password").write_text(PASSWORD + "\n", encoding="utf-8")


class SecuredBroker(LocalBroker):
    """A broker with a listener for each protocol. On `address`, the plain one, anyone is the administrator."""

    def __init__(self, folder, token_server):
        super().__init__(folder / "broker")
        self.secrets = folder
        self.token_server = token_server
        (folder / "keys.json").write_text(token_server.keys)
        ports = set()
        while len(ports) < len(_PROTOCOLS):
            port = free_port()
            if f":{port}" not in self.settings["listeners"]:
                ports.add(port)
        self.listeners = {name: f"{HOST}:{port}" for name, port in zip(_PROTOCOLS, ports, strict=True)}
        protocols = _PROTOCOLS | {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}
        plain = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        oauth = "org.apache.kafka.common.security.oauthbearer.OAuthBearer"
        account = f'user="{USER}" region="{AWS_REGION}" secret="{AWS_SECRET}" unsecuredLoginStringClaim_sub="broker"'
        self.settings["listeners"] += "".join(f",{name}://{address}" for name, address in self.listeners.items())
        self.settings |= {
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "server.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": folder / "ca.pem",
            "ssl.principal.mapping.rules": "RULE:.*CN=([^,]+).*/$1/,DEFAULT",
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.login.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.login.plain.sasl.jaas.config": plain,
            "listener.name.login.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.login.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.clear.sasl.enabled.mechanisms": "PLAIN",
            "listener.name.clear.plain.sasl.jaas.config": plain,
            "listener.name.login.oauthbearer.sasl.jaas.config": f"{oauth}LoginModule required;",
            "listener.name.login.oauthbearer.sasl.server.callback.handler.class": f"{oauth}ValidatorCallbackHandler",
            "sasl.oauthbearer.jwks.endpoint.url": (folder / "keys.json").as_uri(),
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.expected.issuer": ISSUER,
            "connections.max.reauth.ms": 3_600_000,  # so a connection ends when its token does
            "listener.name.iam.sasl.enabled.mechanisms": "OAUTHBEARER",
            "listener.name.iam.oauthbearer.sasl.jaas.config": f"{oauth}LoginModule required {account};",
            "num.network.threads": 1,
        }
        if shutil.which("javac"):
            source = Path(__file__).with_name("MskTokenValidator.java")
            subprocess.run(
                ["javac", "-proc:none", "-cp", fetch_jars(), "-d", folder, source],
                check=True,
            )
            self.settings["listener.name.iam.oauthbearer.sasl.server.callback.handler.class"] = source.stem

    def prepare(self):
        java, *arguments = super().prepare()
        arguments[arguments.index("-cp") + 1] += f"{os.pathsep}{self.secrets}"
        return [
            java,
            f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self.settings['sasl.oauthbearer.jwks.endpoint.url']}",
            "-Dorg.slf4j.simpleLogger.log.kafka.authorizer.logger=debug",
            *arguments,
        ]

    def acls_used(self, user):
        """Returns the ACLs by which the authorizer, as it logs, has allowed this user's requests."""
        pattern = rf"User:{user} is Allowed operation = (\w+) .*? resource = (\w+):LITERAL:(\S+) for request = (\w+)"
        return {
            Acl(operation.title().replace("_", ""), resource.lower().replace("transactional", "transactional-"), name)
            for operation, resource, name, request in re.findall(pattern, (self.directory / "broker.log").read_text())
            if request not in _PROBES
        }

    def is_listening(self):
        with suppress(OSError):
            for address in self.listeners.values():
                socket.create_connection((HOST, int(address.split(":")[1]))).close()
            return True

    def add_user(self, admin):
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            admin.alter_user_scram_credentials([UserScramCredentialUpsertion(USER, mechanism, PASSWORD)])

    def login_settings(self, method):
        """Returns the settings and secrets for one method of logging in."""
        trust = {"tls_ca": self.secrets / "ca.pem"}
        login = {"broker": self.listeners["LOGIN"], "sasl_username": USER, **trust}
        key = {"tls_cert": self.secrets / "client.pem", "tls_key": self.secrets / "client.key"}
        clear = {"broker": self.listeners["CLEAR"], "security_protocol": "SASL_PLAINTEXT", "sasl_username": USER}
        oauth = {
            "broker": self.listeners["LOGIN"],
            "sasl_mechanism": "OAUTHBEARER",
            "oauth_token_url": self.token_server.url,
            "oauth_ca": self.secrets / "ca.pem",
            "oauth_client_id": USER,
            "oauth_client_secret": CLIENT_SECRET,
            "oauth_audience": AUDIENCE,
            "oauth_scope": "stream",
            "oauth_extensions": "logicalCluster=lkc-1,identityPoolId=pool-2",
        }
        return {
            "oauth": oauth | trust,
            "iam": {"broker": self.listeners["IAM"], "sasl_mechanism": "AWS_MSK_IAM", **trust},
            "scram-512": login | {"sasl_mechanism": "SCRAM-SHA-512", "sasl_password": PASSWORD},
            "scram-256": login | {"sasl_mechanism": "SCRAM-SHA-256", "sasl_password_file": self.secrets / "password"},
            "plain": login | {"sasl_mechanism": "PLAIN", "sasl_password": PASSWORD},
            "clear": clear | {"sasl_mechanism": "PLAIN", "sasl_password": PASSWORD},
            "tls": {"broker": self.listeners["TLS"], **trust},
            "mutual": {"broker": self.listeners["MUTUAL"], "tls_key_password": PASSPHRASE, **trust, **key},
        }[method]


class Tenant:
    """An app of two partitions on the secured broker. Its commands run in this process, and may show no secret."""

    def __init__(self, broker, admin, monkeypatch, capsys):
        self.broker = broker
        self.admin = admin
        self._monkeypatch = monkeypatch
        self._capsys = capsys
        self._login = {}
        self.app = f"app-{uuid4().hex[:8]}"
        self.source = f"theirs-{self.app}"
        self.set(app=self.app, partitions=2)

    def set(self, **settings):
        for name, value in settings.items():
            self._monkeypatch.setenv(f"TERCET_{name.upper()}", str(value))

    def log_in(self, method, prefix="", **changes):
        """Sets the variables of one method, in place of those of the last. A source's have the prefix `source_`."""
        self.set(**dict.fromkeys(self._login, ""))
        self._login = {prefix + name: value for name, value in (self.broker.login_settings(method) | changes).items()}
        self.set(**self._login)

    def run(self, *arguments):
        status, out, err = run(self._capsys, *arguments)
        assert_no_secret(out + err)
        return status, out, err

    def succeed(self, *arguments):
        status, out, err = self.run(*arguments)
        assert status == 0, out + err
        return out

    def fail(self, *arguments):
        """Runs a command that must fail, and returns its one line of error."""
        status, _, err = self.run(*arguments)
        assert (status, len(err.splitlines())) == (1, 1), err
        return err

    def plan(self, *flags):
        flags = flags or ("--principal", f"User:{USER}")
        return json.loads(self.succeed("topics", "plan", "--json", "--replicas", 1, "--ingest", self.source, *flags))

    def provision(self, topics, acls, source_partitions=1):
        """Creates topics and ACLs from a plan's JSON, as an administrator would, and any source topic."""
        if source_partitions:
            topics = [*topics, {"name": self.source, "partitions": source_partitions, "settings": {}}]
        if acls:
            assert not self.admin.create_acls(list(map(_acl, acls)))["failed"]
        # The broker applies its metadata in order, so once it has the topics it has the ACLs and users too.
        wanted = {
            topic["name"]: {
                "num_partitions": topic["partitions"],
                "replication_factor": 1,
                "configs": topic["settings"],
            }
            for topic in topics
        }
        self.admin.create_topics(wanted)
        wait_for(lambda: all(topic["partitions"] for topic in self.admin.describe_topics(list(wanted))))

    def provision_plan(self, without=()):
        """Creates all that the app's plan asks for, except the ACLs whose (operation, name) is in `without`."""
        plan = self.plan()
        self.provision(plan["topics"], [acl for acl in plan["acls"] if (acl["operation"], acl["name"]) not in without])


def _acl(planned):
    resource = ResourcePattern(ResourceType[planned["resource"].upper().replace("-", "_")], planned["name"])
    operation = ACLOperation[_OPERATIONS.get(planned["operation"], planned["operation"].upper())]
    return ACL(planned["principal"], "*", operation, ACLPermissionType.ALLOW, resource)


def assert_no_secret(text):
    """It looks for ASCII parts, which no escaping hides, and for how a JWT and an IAM token start."""
    for part in ("pa55", "$ecret", PASSPHRASE, "PRIVATE KEY", "eyJhbGci", "aHR0cHM6", "X-Amz-"):
        assert part not in text
