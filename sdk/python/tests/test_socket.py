"""Tests the WebSocket transport: reconnection, TLS and the validation of addresses."""

import asyncio
from http import HTTPStatus

import pytest
from support import TWO_ROUNDS, create_certificates, request
from websockets.asyncio.server import serve as serve_mock

import zeroshot as z
from zeroshot._address import Address


async def test_streams_survive_a_restart_with_nothing_lost_or_repeated(admin, server, gate):
    run = await admin.submit(request(gate.step))
    log = run.logs()
    changes = run.watch()
    lines = [await anext(log)]
    statuses = [await anext(changes)]
    while lines[-1].message != "before":
        lines.append(await anext(log))

    async def read_rest(stream, seen):
        async for event in stream:
            seen.append(event)

    reading = asyncio.gather(read_rest(log, lines), read_rest(changes, statuses))
    await asyncio.to_thread(server.restart)
    gate.close()
    await reading

    assert "after" in [line.message for line in lines]
    assert lines == [line async for line in run.logs()]
    assert statuses == [status async for status in run.watch()]
    assert statuses[-1].result.succeeded


async def test_a_target_that_was_never_reachable_fails_immediately(admin, server):
    server.kill()
    with pytest.raises(z.TargetError) as refused:
        await anext(admin.get_run("any").watch())
    assert refused.value.code == "target.unreachable"


async def test_tls_trusts_the_authority_in_ssl_cert_file(serve, home):
    create_certificates(home)
    server = serve(f"--tls-cert={home}/server.pem", f"--tls-key={home}/server.key")
    assert server.origin.startswith("https://")
    key = (home / ".local/share/zeroshot/target/admin.key").read_text()
    target = z.HostedTarget(server.origin, api_key=key)

    with pytest.raises(z.TargetError, match="SSL_CERT_FILE"):
        await z.Client(target=target).list_runs()
    trusting = z.Client(target=target, environment={"SSL_CERT_FILE": f"{home}/ca.pem"})
    assert (await trusting.run(request(TWO_ROUNDS))).succeeded


async def test_the_key_is_not_sent_to_a_redirect_or_a_proxy(monkeypatch):
    def origin(mock):
        return f"127.0.0.1:{mock.sockets[0].getsockname()[1]}"

    def redirect(connection, _):
        response = connection.respond(HTTPStatus.FOUND, "")
        response.headers["Location"] = f"ws://{origin(elsewhere)}/"
        return response

    def record_connection(_, writer):
        connections.append(writer)
        writer.close()

    connections = []
    async with (
        await asyncio.start_server(record_connection, "127.0.0.1", 0) as elsewhere,
        serve_mock(None, "127.0.0.1", 0, process_request=redirect) as target,
    ):
        monkeypatch.setenv("http_proxy", f"http://{origin(elsewhere)}")
        client = z.Client(target=z.HostedTarget(f"http://{origin(target)}", api_key="key"))
        with pytest.raises(z.TargetError, match="redirect"):
            await client.list_runs()
    assert connections == []


@pytest.mark.parametrize(
    "origin",
    ["http://box.example", "http://127.0.0.1.example", "https://u:p@box", "https://box/path", ""],
)
def test_an_address_must_be_an_origin_and_plain_http_must_be_loopback(origin):
    with pytest.raises(z.InvalidRequestError):
        Address(origin, "key")


async def test_the_error_for_an_unknown_target_says_how_to_add_it():
    with pytest.raises(z.InvalidRequestError, match="zeroshot target add box"):
        await z.Client(target=z.HostedTarget("box")).list_runs()
