"""An OAuth 2.0 token endpoint on loopback, which gives signed JWTs for client credentials."""

import base64
import json
import math
import ssl
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tercet.streams.broker import HOST

CLIENT_SECRET = "pa55 +wörd:%41$ecret"
ISSUER = "tercet-tests"
AUDIENCE = "kafka"


def _base64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class TokenServer(ThreadingHTTPServer):
    """Any client id is known, and becomes the token's subject. `folder` has the server's certificate."""

    def __init__(self, folder):
        super().__init__((HOST, 0), _Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "server.pem")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"https://{HOST}:{self.server_port}/token"
        self.lifetimes_s = defaultdict(lambda: 3600)
        """By client."""
        self.expiries = defaultdict(list)
        """By client, when each of its tokens ends."""
        self.canned = {}
        """By client, a status and a body to answer with."""
        self.paths = []
        self._key = rsa.generate_private_key(65537, 2048)
        modulus = _base64(self._key.public_key().public_numbers().n.to_bytes(256))
        self.keys = json.dumps({"keys": [{"kty": "RSA", "kid": "1", "alg": "RS256", "n": modulus, "e": "AQAB"}]})
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()

    def answer(self, client, secret, form):
        if client in self.canned:
            return self.canned[client]
        if secret != CLIENT_SECRET or form["grant_type"] != "client_credentials":
            return 401, json.dumps({"error": "invalid_client", "error_description": f"{secret} is wrong"})
        lifetime_s = self.lifetimes_s[client]
        expiry = math.ceil(time.time()) + lifetime_s
        self.expiries[client].append(expiry)
        claims = {"iss": ISSUER, "sub": client, "aud": form.get("audience"), "scope": form.get("scope"), "exp": expiry}
        parts = ({"alg": "RS256", "kid": "1"}, claims | {"iat": int(time.time())})
        signed = ".".join(_base64(json.dumps(part).encode()) for part in parts)
        signature = self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        token = f"{signed}.{_base64(signature)}"
        return 200, json.dumps({"access_token": token, "token_type": "Bearer", "expires_in": lifetime_s})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.paths.append(self.path)
        form = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        status, body = self.server.answer(*map(unquote_plus, login.split(":")), form)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")  # which matters only to a redirect
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass
