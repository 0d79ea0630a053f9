"""Checks the fake GitHub's responses against GitHub's OpenAPI description.

    python3 tests/servers/forge/check_shapes.py DESCRIPTION.json

The description is not part of this project. The script checks statuses, types, enums, nulls,
required fields and unknown fields, but not formats. It then lists the operations in the description
that the fake does not serve.
"""

import base64
import http.client
import json
import re
import ssl
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

DESCRIPTION = json.loads(Path(sys.argv[1]).read_text())
TYPES = {
    "object": dict,
    "array": list,
    "string": str,
    "integer": int,
    "number": (int, float),
    "boolean": bool,
}
# The description says that an installation's account is both a user and an enterprise. In practice
# it is one or the other.
ACCOUNT = DESCRIPTION["components"]["schemas"]["installation"]["properties"]["account"]
ACCOUNT["anyOf"] = ACCOUNT.pop("allOf", ACCOUNT.get("anyOf"))
# The description requires `archived_at` of a pull request's labels, but declares it for no label.
for owner in ("issue", "pull-request", "pull-request-simple"):
    label = DESCRIPTION["components"]["schemas"][owner]["properties"]["labels"]["items"]
    label = label.get("oneOf", [label])[-1]
    label["properties"].setdefault("archived_at", {"type": "string", "nullable": True})
REPOSITORY = "/repos/acme/app"
SETUP = """
openssl req -x509 -newkey rsa:2048 -nodes -keyout server.key -out server.pem -subj /CN=forge \
    -addext subjectAltName=IP:127.0.0.1
openssl pkey -in server.key -pubout -out app.pub
git init -b main work && cd work
commit() { echo "$1" > file; git add file; git -c user.name=a -c user.email=a@example.com commit -m "$1"; }
commit base; git checkout -b one; commit one; git checkout -b two main; commit two
git clone --bare . ../app.git
"""


def resolve(schema):
    while "$ref" in schema:
        _, _, kind, name = schema["$ref"].split("/")
        schema = DESCRIPTION["components"][kind][name]
    if "allOf" in schema:
        parts = [resolve(part) for part in schema["allOf"]]
        properties = {
            name: field for part in parts for name, field in part.get("properties", {}).items()
        }
        required = [name for part in parts for name in part.get("required", [])]
        return {"properties": properties, "required": required, "nullable": schema.get("nullable")}
    return schema


def find_mismatches(value, schema, where):
    schema = resolve(schema)
    choices = schema.get("oneOf") or schema.get("anyOf")
    kind = schema.get("type")
    if value is None and schema.get("nullable"):
        return
    if choices:
        yield from min((list(find_mismatches(value, choice, where)) for choice in choices), key=len)
    elif kind and (
        not isinstance(value, TYPES[kind]) or isinstance(value, bool) != (kind == "boolean")
    ):
        yield f"{where}: {value!r} is not of type {kind}"
    elif value not in schema.get("enum", [value]):
        yield f"{where}: {value!r} is not among {schema['enum']}"
    elif isinstance(value, list):
        for item in value:
            yield from find_mismatches(item, schema.get("items", {}), where + "[]")
    elif isinstance(value, dict):
        yield from (
            f"{where}: the field {name} is missing"
            for name in schema.get("required", [])
            if name not in value
        )
        for name, field in value.items():
            if name in schema.get("properties", {}):
                yield from find_mismatches(field, schema["properties"][name], f"{where}.{name}")
            elif "properties" in schema and not schema.get("additionalProperties"):
                yield f"{where}: the field {name} is unknown"


class Client:
    def __init__(self, directory, url):
        tls = ssl.create_default_context(cafile=directory / "server.pem")
        self.connection = http.client.HTTPSConnection(urlsplit(url).netloc, context=tls)
        self.response_count = 0
        self.covered = set()
        self.mismatches = set()

    def send(self, method, path, body, token=""):
        headers = {
            "Authorization": f"Bearer {token}",
            "User-Agent": "check-shapes",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        self.connection.request(method, path, None if body is None else json.dumps(body), headers)
        response = self.connection.getresponse()
        return response, json.loads(response.read() or "null")

    def control(self, do, **extra):
        response, value = self.send("POST", "/control", {"do": do, **extra})
        assert response.status == 200, value
        return value

    def call(self, method, path, status=200, body=None, token="writer-token-4711"):
        """Sends a request, checks every page of the response, and returns the first page."""
        response, value = self.send(method, "/api/v3" + path, body, token)
        assert response.status == status, (method, path, response.status, value)
        paths = DESCRIPTION["paths"]
        template = next(
            candidate
            for candidate in paths
            if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", candidate), path.partition("?")[0])
        )
        name = f"{method} {template}"
        described = resolve(paths[template][method.lower()]["responses"][str(status)])
        if "content" in described:
            self.mismatches.update(
                find_mismatches(
                    value, described["content"]["application/json"]["schema"], f"{name} {status} "
                )
            )
        self.response_count += 1
        self.covered.add(name)
        if next_link := re.search(r'/api/v3([^>]+)>; rel="next"', response.getheader("Link", "")):
            self.call(method, next_link[1])
        return value


def jwt(key):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    claims = {"iss": "7", "iat": int(time.time()) - 60, "exp": int(time.time()) + 300}
    signed = b".".join(encode(json.dumps(part).encode()) for part in ({"alg": "RS256"}, claims))
    signature = subprocess.check_output(["openssl", "dgst", "-sha256", "-sign", key], input=signed)
    return (signed + b"." + encode(signature)).decode()


def call_every_operation(client, directory):
    def call(method, path, *extra, **options):
        return client.call(method, REPOSITORY + path, *extra, **options)

    signed = jwt(directory / "server.key")
    installation = call("GET", "/installation", token=signed)["id"]
    app_token = client.call(
        "POST", f"/app/installations/{installation}/access_tokens", 201, token=signed
    )["token"]
    client.call("POST", f"/app/installations/{installation}/access_tokens", 401)
    for token in (app_token, "writer-token-4711", "reader-token-4711"):
        call("GET", "", token=token)
    client.control("configure", tokenSeconds=0)
    expired = client.call(
        "POST", f"/app/installations/{installation}/access_tokens", 201, token=signed
    )["token"]
    assert client.send("GET", "/api/v3" + REPOSITORY, None, expired)[0].status == 401
    call("POST", "/pulls", 422, {})
    call("POST", "/pulls", 403, {}, "reader-token-4711")
    head = call("POST", "/pulls", 201, {"title": "One", "head": "one", "base": "main"})["head"][
        "sha"
    ]
    call("POST", "/pulls", 422, {"title": "One", "head": "one", "base": "main"})
    call("PATCH", "/pulls/1", 200, {"body": "Text"})
    client.control("pull", branch="two", title="Two")
    client.control("issue", title="Three", body="Text")
    client.control("pull", branch="four", title="Four", author="outsider", fork=True)
    for number in (1, 3):
        client.control("label", number=number, author="triager", name="bug")
    comment = call("POST", "/issues/1/comments", 201, {"body": "Text"}, app_token)["id"]
    call("PATCH", f"/issues/comments/{comment}", 200, {"body": "Edited"}, app_token)
    call("PATCH", f"/issues/comments/{comment}", 422, {})
    call("POST", "/issues/1/comments", 422, {})
    for author in ("writer", "stranger", "bot"):
        for kind in ("general", "inline", "review"):
            client.control("comment", number=1, author=author, text="Text", kind=kind)
    for state in ("failure", "pending", "success"):
        for external in (False, True):
            client.control("ci", sha=head, name=state, state=state, log="Text", external=external)
    job = call("GET", f"/commits/{head}/check-runs")["check_runs"][0]["id"]
    call("GET", f"/check-runs/{job}/annotations")
    call("GET", f"/actions/jobs/{job}/logs", 302)
    call("GET", f"/commits/{head}/status")
    for path in (
        "/pulls/1/reviews",
        "/pulls/1/comments",
        "/pulls/4",
        "/issues/1",
        "/issues/3",
        "/issues/1/comments",
    ):
        call("GET", path)
    for path in ("/pulls/9", "/issues/9", "/branches/none", "/collaborators/nobody/permission"):
        call("GET", path, 404)
    for login in ("writer", "triager", "stranger", "linter%5Bbot%5D"):
        call("GET", f"/collaborators/{login}/permission")
    for is_on in (True, False):
        client.control(
            "configure",
            required=["a", "b"] if is_on else [],
            queue=is_on,
            approval=is_on,
            upToDate=is_on,
        )
        for path in ("/branches/main", "/rules/branches/main", "/pulls/1", "/pulls/1"):
            call("GET", path)
    call("PUT", "/pulls/1/merge", 409, {"sha": "0" * 40})
    call("PUT", "/pulls/1/merge", 200, {"sha": head, "merge_method": "squash"})
    call("PUT", "/pulls/1/merge", 405, {"sha": head})
    for path in ("/pulls/1", "/pulls/2", "/pulls/2", "/pulls/2", "/pulls?state=all"):
        call("GET", path)


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        subprocess.run(["sh", "-ec", SETUP], cwd=directory, check=True, capture_output=True)
        command = [sys.executable, Path(__file__).parent, "github", directory]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                client = Client(directory, server.stdout.readline())
                call_every_operation(client, directory)
            finally:
                server.kill()
    for mismatch in sorted(client.mismatches):
        print(mismatch)
    print(
        f"{client.response_count} responses from {len(client.covered)} operations, "
        f"{len(client.mismatches)} mismatches"
    )
    for path, methods in DESCRIPTION["paths"].items():
        for name in sorted({f"{method.upper()} {path}" for method in methods} - client.covered):
            print("not served:", name)
    return 1 if client.mismatches else 0


sys.exit(main())
