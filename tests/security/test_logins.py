"""Settings for logging in that cannot work, and tokens. No test here needs a broker."""

import json
import shutil
import socket
import sys
from pathlib import Path

import pytest
from mined import run
from security.secured import PASSPHRASE, PASSWORD, assert_no_secret
from security.token_server import CLIENT_SECRET

from tercet.cli.main import build_parser
from tercet.cli.options import collect_options
from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Kafka, Source
from tercet.streams.kafka import tokens
from tercet.streams.kafka.client import client_settings
from tercet.streams.kafka.security import credentials, faust_credentials

LOGIN = "--sasl-username svc --sasl-mechanism PLAIN"
PAIR = "--tls-cert client.pem --tls-key client.key"
OAUTH = "--sasl-mechanism OAUTHBEARER --oauth-client-id svc --oauth-token-url"


@pytest.fixture(autouse=True)
def dead_address(secrets, tmp_path, monkeypatch):
    """Works in a folder of secrets, with a broker's address at which nothing listens."""
    shutil.copytree(secrets, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("broker"))
    (tmp_path / "empty").write_text("\n")
    monkeypatch.chdir(tmp_path)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        monkeypatch.setenv("TERCET_BROKER", address)
        yield address


def error_of(capsys, *arguments):
    status, _, message = run(capsys, *arguments)
    assert (status, len(message.splitlines())) == (1, 1)
    assert_no_secret(message)
    return message


@pytest.mark.parametrize(
    ("flags", "variables", "cause"),
    [
        ("--security-protocol SASL_SSL", {}, "needs --sasl-username"),
        ("--sasl-username svc", {}, "needs --sasl-mechanism"),
        (LOGIN, {}, "SASL needs a password"),
        (f"{LOGIN} --security-protocol PLAINTEXT", {}, "would ignore --sasl-username"),
        (f"{LOGIN} --security-protocol SASL_PLAINTEXT --tls-ca ca.pem", {}, "would ignore --tls-ca"),
        (f"{LOGIN} --sasl-password-file password", {"SASL_PASSWORD": PASSWORD}, "keep one"),
        (f"{LOGIN} --sasl-password-file empty", {}, "is empty"),
        (LOGIN, {"SASL_PASSWORD_FILE": PASSWORD}, "cannot read the file"),
        ("", {"SASL_PASSWORD": PASSWORD}, "but SASL is not"),
        ("", {"TLS_KEY_PASSWORD": PASSPHRASE}, "there is no key"),
        ("--tls-cert client.pem", {}, "both --tls-cert and --tls-key"),
        ("--tls-ca password", {}, "no PEM certificate"),
        ("--tls-ca absent", {}, "No such file"),
        (PAIR, {}, "--tls-key is encrypted"),
        (PAIR, {"TLS_KEY_PASSWORD": PASSPHRASE + "x"}, "must open an encrypted key"),
        ("--tls-cert client.pem --tls-key server.pem", {}, "matching pair"),
        ("--sasl-mechanism OAUTHBEARER", {}, "needs --oauth-token-url and --oauth-client-id"),
        ("--oauth-client-id svc", {}, "needs --sasl-mechanism"),
        (f"{LOGIN} --oauth-scope a", {}, "PLAIN would ignore --oauth-scope"),
        (OAUTH + " https://{dead}/", {}, "needs the client's secret"),
        (OAUTH + " https://{dead}/", {"OAUTH_CLIENT_SECRET": PASSWORD}, "does not answer (Connection refused)"),
        (OAUTH + " https://{dead}/", {"SASL_PASSWORD": PASSWORD}, "OAUTHBEARER takes no password"),
        (OAUTH + " https://svc:pa55@{dead}/", {}, "with no login in it"),
        (OAUTH + " https://{dead}/ --oauth-extensions auth=x", {}, "not `auth`"),
        ("", {"OAUTH_CLIENT_SECRET": PASSWORD}, "but OAuth is not"),
        ("--sasl-mechanism AWS_MSK_IAM --sasl-username svc", {}, "would ignore --sasl-username"),
        ("--client-settings acks=0", {}, "acks cannot be passed on"),
        ("--client-settings sasl.password=pa55", {}, "Logins have flags of their own"),
        ("--client-settings request.timeout.ms=5", {}, "from 10000"),
        ("--client-settings compression.type=zip", {}, "gzip"),
    ],
)
def test_incomplete_or_conflicting_settings_are_named(dead_address, monkeypatch, capsys, flags, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(f"TERCET_{name}", value)
    assert cause in error_of(capsys, "status", *flags.format(dead=dead_address).split())


@pytest.mark.parametrize("name", ["sasl_password", "tls_key_password", "oauth_client_secret", "source_sasl_password"])
def test_a_secret_is_neither_a_flag_nor_in_the_settings_file(capsys, name):
    with pytest.raises(SystemExit):
        run(capsys, "status", "--" + name.replace("_", "-"), "x")
    Path("tercet.toml").write_text(f"{name} = '{PASSWORD}'", encoding="utf-8")
    _, _, message = run(capsys, "status")
    assert f"no setting called {name!r}" in message
    assert_no_secret(message)


def test_a_login_is_encrypted_by_default_and_has_no_secret_in_a_repr(monkeypatch):
    monkeypatch.setenv("TERCET_SASL_PASSWORD", PASSWORD)
    options = collect_options(build_parser().parse_args(["status", *LOGIN.split()]))
    kafka = options.get(Kafka)
    assert credentials(kafka)["security_protocol"] == faust_credentials(kafka).protocol.value == "SASL_SSL"
    assert_no_secret(repr([vars(options), kafka, kafka.model_dump(), faust_credentials(kafka)]))


def test_a_clients_secret_goes_over_plain_http_only_on_loopback():
    oauth = {"sasl_mechanism": "OAUTHBEARER", "oauth_client_id": "svc"}
    Kafka(**oauth, oauth_token_url="http://localhost:8080/token")
    with pytest.raises(ValueError, match="must be https"):
        Kafka(**oauth, oauth_token_url="http://login.example/token")


def test_a_source_has_none_of_the_apps_login_and_its_errors_name_its_own_flags(monkeypatch, capsys, dead_address):
    monkeypatch.setenv("TERCET_SASL_PASSWORD", PASSWORD)
    app = Kafka(sasl_username="svc", sasl_mechanism="PLAIN", client_settings="client.rack=a")
    source = Source(source_broker=dead_address).kafka(app)
    assert (credentials(source), source.client_settings) == ({"security_protocol": "PLAINTEXT"}, ())
    source = Source(source_broker=dead_address, source_sasl_username="far", source_sasl_mechanism="plain").kafka(app)
    with pytest.raises(TercetError, match="set TERCET_SOURCE_SASL_PASSWORD, or give --source-sasl-password-file"):
        credentials(source)
    assert "--source-tls-ca needs --source-broker" in error_of(capsys, "ingest", "a", "--source-tls-ca", "ca.pem")
    flags = ["--source-broker", dead_address, "--source-sasl-username", "far"]
    assert "needs --source-sasl-mechanism" in error_of(capsys, "ingest", "a", *flags)


def test_client_settings_come_from_a_table_and_take_the_place_of_defaults():
    Path("tercet.toml").write_text('[client_settings]\nclient.id = "alerts"\n"request.timeout.ms" = 45000\n')
    kafka = collect_options(build_parser(["status"]).parse_args(["status"])).get(Kafka)
    settings = client_settings(kafka, request_timeout_ms=10_000, retry_backoff_ms=10)
    assert [settings[name] for name in ("client_id", "request_timeout_ms", "retry_backoff_ms")] == ["alerts", 45000, 10]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, "refused the client 'case-None' (invalid_client)"),
        ((503, CLIENT_SECRET), "is failing (HTTP 503)"),
        ((302, ""), "answered with HTTP 302"),
        ((200, "<html>"), "answered with no token"),
        ((200, json.dumps({"access_token": "pa55\x01auth=x"})), "answered with no token"),
    ],
)
def test_an_endpoint_that_gives_no_token_is_named(token_server, monkeypatch, capsys, answer, cause):
    client = f"case-{answer and len(str(answer))}"
    if answer:
        token_server.canned[client] = answer
    monkeypatch.setenv("TERCET_OAUTH_CLIENT_SECRET", CLIENT_SECRET + "x")
    flags = ["--sasl-mechanism", "OAUTHBEARER", "--oauth-client-id", client, "--oauth-token-url", token_server.url]
    assert "--oauth-ca must hold" in error_of(capsys, "status", *flags)
    assert cause in error_of(capsys, "status", *flags, "--oauth-ca", "ca.pem")
    assert "/elsewhere" not in token_server.paths


def test_a_token_is_renewed_halfway_and_kept_while_its_endpoint_is_away():
    def fetch():
        asked_at.append(now)
        if 100 <= now < 160:
            raise TercetError("away")
        return tokens._Token(f"at {now}", 100)

    asked_at = []
    source = tokens.TokenSource(fetch, lambda: now)
    got = []
    for now in (0, 49, 50, 100, 100.5, 149, 150, 160):  # noqa: B007
        try:
            got.append(source.get())
        except TercetError as error:
            got.append(str(error))
    assert got == ["at 0", "at 0", "at 50", "at 50", "at 50", "at 50", "away", "at 160"]
    assert asked_at == [0, 50, 100, 149, 150, 160]


def test_iam_without_its_extra_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    assert "extra `aws`" in error_of(capsys, "status", "--sasl-mechanism", "AWS_MSK_IAM")
