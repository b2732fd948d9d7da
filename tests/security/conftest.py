"""A token endpoint and a secured broker for the whole package, and a new app on it for each test."""

import logging
import os
from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from security.secured import AWS_REGION, AWS_SECRET, SecuredBroker, Tenant, assert_no_secret, write_secrets
from security.token_server import TokenServer
from streams.rig import wait_for

from tercet.cli.console import _handler


@pytest.fixture(autouse=True)
def made_up_aws_account(monkeypatch, tmp_path):
    """AWS's chain of credentials ends at these, so it asks no metadata address and reads no one's files."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "MADEUP",
        "AWS_SECRET_ACCESS_KEY": AWS_SECRET,
        "AWS_REGION": AWS_REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": tmp_path / "aws-config",
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "aws-credentials",
    }.items():
        monkeypatch.setenv(name, str(value))


@pytest.fixture(scope="package")
def secrets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured")
    write_secrets(folder)
    return folder


@pytest.fixture(scope="package")
def token_server(secrets):
    with TokenServer(secrets) as server:
        yield server


@pytest.fixture(scope="package")
def secured(secrets, token_server):
    with SecuredBroker(secrets, token_server) as broker:
        wait_for(broker.is_listening)
        with closing(KafkaAdminClient(bootstrap_servers=broker.address, request_timeout_ms=120_000)) as admin:
            broker.add_user(admin)
            yield broker, admin
        broker.stop(grace_s=0)


@pytest.fixture
def tenant(secured, monkeypatch, capsys, caplog, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_handler, "level", logging.WARNING)
    caplog.set_level(logging.DEBUG)  # as a program that embeds us might
    yield Tenant(*secured, monkeypatch, capsys)
    assert_no_secret("\n".join(record.getMessage() for record in caplog.get_records("call")))
