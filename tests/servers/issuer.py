"""A fake OpenID Connect issuer, for people who sign in and for CI jobs.

    python3 tests/servers/issuer.py

The server prints its URL. Its one client is `zeroshot`, with the secret `client-secret`.
`/authorize` shows no page and redirects at once. `/actions/token` is GitHub Actions' route for id
tokens, and needs the bearer token `request-token`. A test controls the server with these routes:

POST /test/token   Signs the claims in the body. A null removes a default claim, and `_header`
                   overrides fields of the header.
POST /test/rotate  Adds a key, and signs with it from now on.
POST /test/state   Replaces the fields of STATE that the body has.
GET  /test/state   Returns STATE.
"""

import base64
import hashlib
import json
import os
import secrets
import subprocess
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus, urlencode

CLIENT_ID = "zeroshot"
CLIENT_SECRET = "client-secret"
LIFETIME_SECONDS = 300
STATE = {
    # The claims of whoever signs in next.
    "person": {"sub": "1", "preferred_username": "alice", "groups": []},
    # By subject, the claims after a refresh. The default is the claims of the sign-in.
    "people": {},
    # The subjects whose refresh is refused.
    "disabled": [],
    # Makes discovery, the key set and the token endpoint answer 503.
    "down": False,
    # The claims in the tokens of `/actions/token`.
    "job": {},
    "keyFetches": 0,
    # The query of the last request to `/authorize`.
    "authorization": None,
}
KEYS = []
CODES = {}
ACCESS_TOKENS = {}
REFRESH_TOKENS = {}


class Refusal(Exception):
    """An OAuth error, with its HTTP status and its code."""


def encode(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def openssl(*arguments, **options):
    command = ["openssl", *arguments]
    return subprocess.run(command, capture_output=True, check=True, **options).stdout


def add_key():
    pem = openssl("genrsa", "2048")
    modulus = openssl("rsa", "-noout", "-modulus", input=pem).decode().partition("=")[2]
    public = {"kty": "RSA", "use": "sig", "alg": "RS256", "kid": f"key-{len(KEYS) + 1}"}
    KEYS.append((pem, public | {"n": encode(bytes.fromhex(modulus.strip())), "e": "AQAB"}))
    return {"kid": public["kid"]}


def segment(fields):
    present = {name: value for name, value in fields.items() if value is not None}
    return encode(json.dumps(present).encode())


def id_token(claims):
    pem, public = KEYS[-1]
    now = int(time.time())
    defaults = {"iss": URL, "sub": "subject", "jti": secrets.token_hex(16)}
    claims = defaults | {"iat": now, "nbf": now, "exp": now + LIFETIME_SECONDS} | claims
    header = {"alg": "RS256", "typ": "JWT", "kid": public["kid"]} | claims.pop("_header", {})
    message = f"{segment(header)}.{segment(claims)}"
    # The key goes through a pipe, so that a killed server leaves no file behind.
    reader, writer = os.pipe()
    os.write(writer, pem)
    os.close(writer)
    arguments = ["dgst", "-sha256", "-sign", f"/dev/fd/{reader}"]
    signature = openssl(*arguments, input=message.encode(), pass_fds=[reader])
    os.close(reader)
    return f"{message}.{encode(signature)}"


def discovery():
    return {
        "issuer": URL,
        "authorization_endpoint": f"{URL}/authorize",
        "token_endpoint": f"{URL}/token",
        "userinfo_endpoint": f"{URL}/userinfo",
        "jwks_uri": f"{URL}/keys",
        "scopes_supported": ["openid", "profile", "email", "groups", "offline_access"],
        "response_types_supported": ["code"],
        "grant_types_supported": ["authorization_code", "refresh_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["RS256"],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post"],
    }


def authorize(query):
    """Returns the URL that the browser goes back to."""
    STATE["authorization"] = query
    if query.get("client_id") != CLIENT_ID or "redirect_uri" not in query:
        raise Refusal(400, "invalid_request")
    code = secrets.token_hex(16)
    CODES[code] = (query, STATE["person"])
    return f"{query['redirect_uri']}?{urlencode({'code': code, 'state': query.get('state', '')})}"


def check_client(form, authorization):
    client = [form.get("client_id"), form.get("client_secret")]
    if authorization.startswith("Basic "):
        pair = base64.b64decode(authorization.removeprefix("Basic ")).decode()
        client = [unquote_plus(part) for part in pair.split(":", 1)]
    if client != [CLIENT_ID, CLIENT_SECRET]:
        raise Refusal(401, "invalid_client")


def redeem_code(form):
    query, person = CODES.pop(form.get("code"), ({}, None))
    challenge = encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
    expected = {
        "code_challenge": challenge,
        "code_challenge_method": "S256",
        "redirect_uri": form.get("redirect_uri"),
    }
    if any(query.get(name) != value for name, value in expected.items()):
        raise Refusal(400, "invalid_grant")
    return issue(person, query.get("nonce"))


def refresh(form):
    person = REFRESH_TOKENS.pop(form.get("refresh_token"), None)
    if person is None or person["sub"] in STATE["disabled"]:
        raise Refusal(400, "invalid_grant")
    return issue({"sub": person["sub"]} | STATE["people"].get(person["sub"], person), None)


def issue(person, nonce):
    person = {"sub": "subject"} | person
    access_token = secrets.token_hex(16)
    refresh_token = secrets.token_hex(16)
    ACCESS_TOKENS[access_token] = REFRESH_TOKENS[refresh_token] = person
    return {
        "token_type": "Bearer",
        "expires_in": LIFETIME_SECONDS,
        "access_token": access_token,
        "refresh_token": refresh_token,
        "id_token": id_token({"aud": CLIENT_ID, "nonce": nonce} | person),
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        try:
            if path == "/authorize":
                self.reply(302, "", Location=authorize(dict(parse_qsl(query))))
            else:
                self.reply(200, self.answer(path, dict(parse_qsl(query)), body))
        except Refusal as refusal:
            status, code = refusal.args
            self.reply(status, {"error": code})

    do_POST = do_GET

    def answer(self, path, query, body):
        authorization = self.headers.get("Authorization", "")
        if STATE["down"] and path in ("/.well-known/openid-configuration", "/keys", "/token"):
            raise Refusal(503, "temporarily_unavailable")
        match self.command, path:
            case "GET", "/.well-known/openid-configuration":
                return discovery()
            case "GET", "/keys":
                STATE["keyFetches"] += 1
                return {"keys": [public for _, public in KEYS]}
            case "POST", "/token":
                form = dict(parse_qsl(body))
                check_client(form, authorization)
                grants = {"authorization_code": redeem_code, "refresh_token": refresh}
                if form.get("grant_type") not in grants:
                    raise Refusal(400, "unsupported_grant_type")
                return grants[form["grant_type"]](form)
            case _, "/userinfo":
                person = ACCESS_TOKENS.get(authorization.removeprefix("Bearer "))
                if person is None:
                    raise Refusal(401, "invalid_token")
                return person
            case "GET", "/actions/token":
                if authorization != "Bearer request-token":
                    raise Refusal(401, "invalid_token")
                return {"value": id_token({"aud": query.get("audience")} | STATE["job"])}
            case "POST", "/test/token":
                return id_token(json.loads(body or "{}"))
            case "POST", "/test/rotate":
                return add_key()
            case _, "/test/state":
                STATE.update(json.loads(body or "{}"))
                return STATE
        raise Refusal(404, "not_found")

    def reply(self, status, content, **headers):
        is_text = isinstance(content, str)
        body = (content if is_text else json.dumps(content)).encode()
        headers["Content-Type"] = "text/plain" if is_text else "application/json"
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


add_key()
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
URL = f"http://127.0.0.1:{server.server_port}"
print(URL, flush=True)
server.serve_forever()
