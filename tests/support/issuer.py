"""An OAuth token endpoint on loopback, over TLS, whose JWTs a real broker can verify."""

import json
import ssl
import time
from base64 import b64decode, urlsafe_b64encode
from contextlib import asynccontextmanager
from urllib.parse import unquote_plus

from aiohttp import web
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from saga_lab.stack import free_port

AUDIENCE = "kafka"
SECRET = "right horse:+%/battery"  # with all that RFC 6749 has a client encode


def _encoded(data):
    return urlsafe_b64encode(data).rstrip(b"=").decode()


class Issuer:
    def __init__(self, authority):
        self.url = f"https://127.0.0.1:{(port := free_port())}/token"
        self.lifetime_s = 600
        self.is_down = False
        self.requests = []  # the form of each
        self._authority, self._port = authority, port
        self._key = rsa.generate_private_key(65537, 2048)

    def key_set(self):
        modulus = _encoded(self._key.public_key().public_numbers().n.to_bytes(256))
        key = {"kty": "RSA", "kid": "1", "alg": "RS256", "use": "sig", "n": modulus, "e": "AQAB"}
        return json.dumps({"keys": [key]})

    def token(self, subject, audience=AUDIENCE):
        now = int(time.time())
        claims = {"sub": subject, "iss": self.url, "aud": audience}
        claims |= {"iat": now, "exp": now + 1 + self.lifetime_s}
        parts = ({"alg": "RS256", "kid": "1"}, claims)
        signed = ".".join(_encoded(json.dumps(part).encode()) for part in parts)
        signature = self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        return f"{signed}.{_encoded(signature)}"

    def settings(self, client_id):
        return {
            "SAGA_KAFKA_OAUTH_TOKEN_URL": self.url,
            "SAGA_KAFKA_OAUTH_CA": self._authority.cert_pem.bytes().decode(),
            "SAGA_KAFKA_OAUTH_CLIENT_ID": client_id,
            "SAGA_KAFKA_OAUTH_CLIENT_SECRET": SECRET,
        }

    @asynccontextmanager
    async def serving(self):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._authority.issue_cert("127.0.0.1").configure_cert(context)
        (app := web.Application()).router.add_post("/token", self._grant)
        await (runner := web.AppRunner(app)).setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", self._port, ssl_context=context).start()
            yield self
        finally:
            await runner.cleanup()

    async def _grant(self, request):
        self.requests.append(form := dict(await request.post()))
        if self.is_down:
            return web.Response(status=503)
        basic = b64decode(request.headers["Authorization"].removeprefix("Basic ")).decode()
        client_id, secret = map(unquote_plus, basic.split(":"))
        if secret != SECRET:
            refusal = {"error": "invalid_client", "error_description": f"{secret} is wrong"}
            return web.json_response(refusal, status=401)
        if form["grant_type"] != "client_credentials":
            return web.json_response({"error": "unsupported_grant_type"}, status=400)
        token = self.token(client_id, form.get("audience", AUDIENCE))
        return web.json_response(
            {"access_token": token, "token_type": "Bearer", "expires_in": self.lifetime_s}
        )
