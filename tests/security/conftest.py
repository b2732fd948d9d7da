"""A secured broker for the whole package, and a new app on it for each test."""

import logging
from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from security.secured import SecuredBroker, Tenant, assert_no_secret
from streams.rig import wait_for

from tercet.cli.console import _handler


@pytest.fixture(scope="package")
def secured(tmp_path_factory):
    with SecuredBroker(tmp_path_factory.mktemp("secured")) as broker:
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
