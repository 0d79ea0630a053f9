#!/usr/bin/env python3
"""A small MCP server with one tool, `where`, which reports how the server was started.

mcp_server.py                 speaks on stdin and stdout
mcp_server.py --http TOKEN    listens on loopback, prints its URL, and demands this bearer token
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOL = {
    "name": "where",
    "description": "Says where the server runs.",
    "inputSchema": {"type": "object", "properties": {}},
}


def answer(request):
    """Returns the response to a JSON-RPC request, or None for a notification."""
    if "id" not in request:
        return None
    response = {"jsonrpc": "2.0", "id": request["id"]}
    method = request["method"]
    if method == "initialize":
        result = {
            "protocolVersion": request["params"]["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "test", "version": "1"},
        }
    elif method == "tools/list":
        result = {"tools": [TOOL]}
    elif method == "tools/call":
        place = "a working copy" if os.path.exists(".git") else "another directory"
        if "zeroshot-caches" in os.environ["PATH"] + os.environ.get("PACKAGES", ""):
            place += " with the work's packages"
        token = os.environ.get("DOCS_TOKEN", "")
        text = f"The server runs in {place}, with a token of {len(token)} characters."
        result = {"content": [{"type": "text", "text": text}]}
    else:
        return response | {"error": {"code": -32601, "message": "unknown method"}}
    return response | {"result": result}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != f"Bearer {sys.argv[2]}":
            return self.send_error(403)
        response = answer(request)
        body = json.dumps(response).encode() if response else b""
        self.send_response(200 if response else 202)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send_error(405)

    def log_message(self, *_):
        pass


if sys.argv[1:2] == ["--http"]:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}/mcp", flush=True)
    server.serve_forever()
for line in sys.stdin:
    if response := answer(json.loads(line)):
        print(json.dumps(response), flush=True)
