"""The client of a schema registry: TLS, logins, and the difference between a missing schema and a failing registry."""

import json
import ssl
from base64 import b64encode

import pytest
import trustme
from ingest.registries import SmallRegistry
from ingest.serializers import ISO, as_fetch, relayed, ticks

from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Encoding, Options
from tercet.streams.ingest.decoders import RegistryUnavailable
from tercet.streams.ingest.translate import MessageTranslator

BODY = json.dumps({"series": "a", "time": ISO, "value": 1.5}).encode()
TICK = ("a", ISO, 1.5)
SECRET = "hunter2/:x"
IN_URL = "hunter2%2F%3Ax"
BASIC = "Basic " + b64encode(f"ann:{SECRET}".encode()).decode()


def failure(message, **settings):
    """Returns the text of the error that stops the relay."""
    with pytest.raises(TercetError) as raised:
        relayed(message, **settings)
    assert not isinstance(raised.value, RegistryUnavailable)
    assert not any(secret in str(raised.value) for secret in ("hunter2", BASIC[6:]))
    return str(raised.value)


@pytest.mark.parametrize(
    "fault",
    [
        "hang up",
        (500, {"error_code": 50001}),
        (429, b""),
        (302, b""),
        (404, b"default backend"),
        (200, b"<html>Sign in</html>"),
        (404, {"error_code": 40403}),  # to the list of subjects too
        "empty",
    ],
    ids=str,
)
def test_a_failing_registry_causes_no_reject(registry, fault):
    translator = MessageTranslator.of(Options({"registry": registry.url}))
    first, second = (registry.register("t", {"title": title}, "JSON") + BODY for title in "ab")
    assert len(translator.translate(as_fetch(first))[0]) == 1
    stored = registry.schemas, registry.versions
    if fault == "empty":
        registry.schemas, registry.versions = [], {}
    else:
        registry.fault = fault
    assert len(translator.translate(as_fetch(first))[0]) == 1
    with pytest.raises(RegistryUnavailable, match=registry.url):
        translator.translate(as_fetch(first, b"", second))
    registry.fault = None
    registry.schemas, registry.versions = stored
    found, rejects = translator.translate(as_fetch(first, b"", second))
    assert (len(found), rejects, translator.extractor.skipped.total()) == (2, [], 1)


def test_an_id_that_a_working_registry_lacks_is_one_reject_until_it_is_registered(registry):
    good = registry.register("t", "{}", "JSON") + BODY
    unknown = [b"\0\0\0\0\2\2", b"\0\xff\xff\xff\xff\2", b"\1" + bytes(20), b"\0\0"]
    translator = MessageTranslator.of(Options({"registry": registry.url}))
    assert [reject.reason for reject in translator.translate(as_fetch(*unknown))[1]] == ["malformed"] * 4
    assert registry.register("t", '"int"') + b"\2" == unknown[0]
    assert translator.translate(as_fetch(unknown[0]))[1][0].reason == "bad_time"  # it is read, as the number 1
    requests = registry.requests
    assert len(translator.translate(as_fetch(*[good] * 50))[0]) == 50
    assert registry.requests == requests + 1


def test_the_next_url_is_tried(registry):
    with SmallRegistry() as failing:
        failing.fault = (503, b"")
        assert ticks(registry.register("t", "{}", "JSON") + BODY, registry=f"{failing.url},{registry.url}/") == [TICK]


def test_tls_and_logins(tmp_path, monkeypatch):
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca")
    authority.issue_cert("ann").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client")
    secret = tmp_path / "secret"
    secret.write_text(f"{SECRET}\n")
    monkeypatch.setenv("no_proxy", "*")
    with SmallRegistry(context) as registry:
        message = registry.register("t", "{}", "JSON") + BODY
        tls = {"registry": registry.url, "registry_cert": tmp_path / "client", "registry_key": tmp_path / "client"}
        assert "--registry-ca must hold" in failure(message, **tls)
        tls["registry_ca"] = tmp_path / "ca"
        in_url = tls | {"registry": registry.url.replace("//", f"//ann:{IN_URL}@")}
        by_file = tls | {"registry_username": "ann", "registry_password_file": secret}

        registry.authorization = BASIC
        assert ticks(message, **in_url) == ticks(message, **by_file) == [TICK]
        assert "give --registry-username" in failure(message, **tls)
        registry.authorization = f"Bearer {SECRET}"
        assert ticks(message, **tls, registry_token_file=secret) == [TICK]
        assert "answers 401" in failure(message, **in_url)
        assert "cannot read the file" in failure(message, **by_file | {"registry_password_file": SECRET})
        assert "one login" in failure(message, **in_url, registry_token_file=secret)
        monkeypatch.setenv("TERCET_REGISTRY_TOKEN", SECRET)
        assert ticks(message, **tls) == [TICK]
        monkeypatch.setenv("TERCET_REGISTRY_TOKEN", f"{SECRET}\nHost: x")
        assert "one line" in failure(message, **tls)
    assert "hunter2" not in repr(Encoding(**in_url))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"registry": f"https://ann:{SECRET}@host"}, "percent-encoded"),
        ({"registry": "host:8081"}, "https://HOST:PORT"),
        ({"registry": "http://host", "registry_ca": "ca"}, "starts with https://"),
        ({"registry_username": "ann"}, "needs --registry"),
        ({"format": "avro"}, "needs --registry URL or --schema FILE"),
        ({"schema": "absent.avsc"}, "cannot read --schema"),
    ],
)
def test_settings_that_cannot_work(settings, cause):
    assert cause in failure(b"", **settings)
