"""The messages for a login that a broker refuses, and for security settings that cannot work."""

import socket

import pytest
from mined import run
from security.secured import PASSPHRASE, PASSWORD, assert_no_secret, write_secrets

from tercet.cli.main import build_parser
from tercet.cli.options import collect_options
from tercet.schemas.settings import Kafka
from tercet.streams.kafka import admin
from tercet.streams.kafka.security import credentials, faust_credentials

LOGIN = "--sasl-username svc --sasl-mechanism PLAIN"
PAIR = "--tls-cert client.pem --tls-key client.key"


@pytest.mark.parametrize(
    ("method", "changes", "cause"),
    [
        ("plain", {"sasl_password": PASSWORD + "x"}, "refused the password of 'svc'"),
        ("scram-512", {"sasl_password": PASSWORD + "x"}, "refused the password of 'svc'"),
        ("scram-256", {"sasl_username": "stranger"}, "refused the password of 'stranger'"),
        ("clear", {"sasl_mechanism": "SCRAM-SHA-256"}, "does not offer SCRAM-SHA-256"),
        ("plain", {"tls_ca": "{secrets}/other-ca.pem"}, "certificate that cannot be trusted"),
        ("plain", {"tls_ca": ""}, "certificate that cannot be trusted"),
        ("tls", {"broker": "localhost:{tls_port}"}, "Hostname mismatch"),
        ("tls", {"broker": "{MUTUAL}"}, "a client certificate"),
        ("tls", {"broker": "{LOGIN}"}, "another --security-protocol"),
        ("plain", {"broker": "{CLEAR}"}, "hung up on a SASL_SSL connection"),
        ("plain", {"broker": "{TLS}"}, "does not use SASL"),
        ("tls", {"tls_ca": ""}, "hung up on a PLAINTEXT connection"),
    ],
)
def test_a_refused_connection_names_its_cause(tenant, monkeypatch, method, changes, cause):
    monkeypatch.setattr(admin, "_CONNECT_TIMEOUT_MS", 100)
    broker = tenant.broker
    known = broker.listeners | {"secrets": broker.secrets, "tls_port": broker.listeners["TLS"].split(":")[1]}
    tenant.log_in(method, **{name: value.format(**known) for name, value in changes.items()})
    assert cause in tenant.fail("status")


def test_one_dead_address_hides_neither_a_login_nor_a_refusal(tenant):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        tenant.log_in("plain", broker=f"127.0.0.1:{reserved.getsockname()[1]},{tenant.broker.listeners['LOGIN']}")
        tenant.provision_plan()
        tenant.succeed("topics", "check")
        tenant.set(sasl_password="wrong")
        assert "refused the password" in tenant.fail("status")


@pytest.fixture
def secrets(tmp_path, monkeypatch):
    write_secrets(tmp_path)
    (tmp_path / "empty").write_text("\n")
    monkeypatch.chdir(tmp_path)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        monkeypatch.setenv("TERCET_BROKER", f"127.0.0.1:{reserved.getsockname()[1]}")
        yield tmp_path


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
    ],
)
def test_incomplete_or_conflicting_settings_are_named(secrets, monkeypatch, capsys, flags, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(f"TERCET_{name}", value)
    status, _, message = run(capsys, "status", *flags.split())
    assert (status, len(message.splitlines())) == (1, 1)
    assert cause in message
    assert_no_secret(message)


@pytest.mark.parametrize("name", ["sasl_password", "tls_key_password"])
def test_a_secret_is_neither_a_flag_nor_in_the_settings_file(secrets, capsys, name):
    with pytest.raises(SystemExit):
        run(capsys, "status", "--" + name.replace("_", "-"), "x")
    (secrets / "tercet.toml").write_text(f"{name} = '{PASSWORD}'", encoding="utf-8")
    _, _, message = run(capsys, "status")
    assert f"no setting called {name!r}" in message
    assert_no_secret(message)


def test_a_login_is_encrypted_by_default_and_has_no_secret_in_a_repr(secrets, monkeypatch):
    monkeypatch.setenv("TERCET_SASL_PASSWORD", PASSWORD)
    options = collect_options(build_parser().parse_args(["status", *LOGIN.split()]))
    kafka = options.get(Kafka)
    assert credentials(kafka)["security_protocol"] == faust_credentials(kafka).protocol.value == "SASL_SSL"
    assert_no_secret(repr([vars(options), kafka, kafka.model_dump(), faust_credentials(kafka)]))
