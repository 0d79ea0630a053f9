"""Clients that call a target's API with an API key, or as a browser that has signed in."""

import json
import urllib.request
from http.cookiejar import CookieJar
from urllib.parse import parse_qsl, urlsplit

from websockets.sync.client import connect


def open_url(opener, url, body=None, headers=None):
    """Sends a GET, or a POST if there is a body, and returns the reply as parsed JSON."""
    headers = {"Content-Type": "application/json"} | (headers or {})
    with opener.open(urllib.request.Request(url, body, headers)) as response:
        return json.load(response)


def new_opener(*handlers):
    return urllib.request.build_opener(urllib.request.ProxyHandler({}), *handlers)


def encode_call(method, params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


def result_of(method, response):
    assert "result" in response, f"{method} failed: {response}"
    return response["result"]


def call_over_socket(url, headers, method, params):
    # The queue has no limit, because unread events would otherwise delay the closing handshake.
    url = url.replace("http", "ws", 1)
    with connect(url, additional_headers=headers, proxy=None, max_queue=None) as socket:
        socket.send(encode_call(method, params))
        return result_of(method, json.loads(socket.recv()))


class KeyHolder:
    """Calls methods over `POST /rpc`, and opens subscriptions over the WebSocket."""

    def __init__(self, origin, key):
        self._origin = origin
        self._headers = {"Authorization": f"Bearer {key}"}
        self._opener = new_opener()

    def call(self, method, params):
        body = encode_call(method, params).encode()
        return result_of(method, open_url(self._opener, f"{self._origin}/rpc", body, self._headers))

    def subscribe(self, method, params):
        return call_over_socket(f"{self._origin}/native-v2/oecp", self._headers, method, params)


class Browser:
    """Signs in through the identity provider as the web UI does, and calls over the UI's socket."""

    def __init__(self, origin):
        self._origin = origin
        self._cookies = CookieJar()
        self._opener = new_opener(urllib.request.HTTPCookieProcessor(self._cookies))
        login = self._post("/ui/login", {})
        with self._opener.open(login["url"]) as page:
            query = dict(parse_qsl(urlsplit(page.url).query))
        answer = {"attempt": login["attempt"], "state": query["state"], "code": query["code"]}
        self._token = self._post("/ui/login/finish", answer)["token"]

    def call(self, method, params):
        cookies = "; ".join(f"{cookie.name}={cookie.value}" for cookie in self._cookies)
        url = f"{self._origin}/ui/socket?token={self._token}"
        return call_over_socket(url, {"Origin": self._origin, "Cookie": cookies}, method, params)

    def _post(self, path, fields):
        body = json.dumps(fields).encode()
        return open_url(self._opener, self._origin + path, body, {"Origin": self._origin})


def request_device_code(origin):
    """Starts a login as `zeroshot target login` does, and returns the code for the person."""
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = open_url(new_opener(), f"{origin}/oauth/device", b"client_id=zeroshot", form)
    return reply["user_code"]
