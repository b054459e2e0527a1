"""The extension's server half, on answers that a real hub does not give on demand."""

import asyncio
import contextlib
import ssl

import pytest
from aiohttp import web

from gpuspawner.sandbox.credentials import Credentials
from gpuspawner.sandbox.ports import LOOPBACK, free_port
from jupyterlab_gpuspawner.hub import GPUStatus

ROWS = [
    {"user": "bob", "server": "", "stops_at": None},
    {"user": "ada", "server": "other", "stops_at": None},
    {"user": "ada", "server": "", "stops_at": "2001-01-01T01:00:00Z"},
]


def queue(rows=ROWS, **more):
    content = {"running": rows, "waiting": [{"user": "bob"}], "limits": [], "budgets": [], **more}
    return web.json_response(content, headers={"Date": "Mon, 01 Jan 2001 00:00:00 GMT"})


@pytest.fixture
def ask(monkeypatch):
    """ask(answer, *methods) calls them at once, on a hub that gives `answer()`. Also returns its requests."""

    async def run(answer, methods, tls):
        requests, port = [], free_port()

        async def handle(request):
            requests.append(request.path_qs)
            return answer()

        monkeypatch.setenv("JUPYTERHUB_API_URL", f"http{'s' if tls else ''}://{LOOPBACK}:{port}/hub/api/")
        async with contextlib.AsyncExitStack() as stack:
            runner = web.ServerRunner(web.Server(handle))
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            if answer:
                await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()
            gpu = GPUStatus()
            return await asyncio.gather(*(getattr(gpu, method)() for method in methods)), requests

    for name, value in {"API_TOKEN": "secret", "USER": "ada", "SERVER_NAME": ""}.items():
        monkeypatch.setenv(f"JUPYTERHUB_{name}", value)
    return lambda answer, *methods, tls=None: asyncio.run(run(answer, methods, tls))


def test_only_this_server_is_passed_on_with_its_time_left_by_the_hubs_clock(ask):
    [status], _ = ask(queue, "read")
    assert status["server"]["seconds_left"] == pytest.approx(3600, abs=60)
    assert "bob" not in repr(status) and "other" not in repr(status)


def test_a_server_without_a_gpu_has_no_row(ask):
    [status], _ = ask(lambda: queue(ROWS[:2]), "read")
    assert (status["hub"], status["server"]) == ("ready", None)


def test_a_switch_is_passed_on_and_followed_closely(ask):
    servers = [row | {"switch": {"phase": "waiting"}} for row in ROWS]
    [status], _ = ask(lambda: queue(servers=servers), "read")
    assert status["pausing"] == servers[2] and status["refresh_seconds"] <= 3
    [status], _ = ask(lambda: queue(servers=servers[:2]), "read")
    assert status["pausing"] is None and status["refresh_seconds"] > 3


def test_the_hubs_profiles_for_this_server_are_passed_on(ask, monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_SERVER_NAME", "a&b")
    answers, requests = ask(lambda: web.json_response({"profiles": []}), "profiles")
    assert (answers, requests) == (
        [(200, {"profiles": []})],
        ["/hub/api/gpu/profiles?server=a%26b&switch=1&live=1"],
    )
    assert ask(None, "profiles")[0][0][0] == 503


def test_tabs_share_one_answer_until_the_server_is_kept(ask, monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_SERVER_NAME", "a&user=bob")
    _, requests = ask(queue, "read", "read", "keep", "read", "read")
    read = "/hub/api/gpu/queue?live=1"
    assert requests == [read, "/hub/api/gpu/keep?user=ada&server=a%26user%3Dbob", read]


@pytest.mark.parametrize(
    ("answer", "state"),
    [
        (None, "silent"),
        (lambda: web.Response(status=503), "silent"),
        (lambda: web.Response(text="<html>"), "silent"),
        (lambda: web.json_response([]), "silent"),
        (lambda: web.Response(status=302, headers={"Location": "/elsewhere"}), "silent"),
        (lambda: web.Response(status=404), "absent"),
    ],
)
def test_any_other_answer_is_no_error_and_keeps_nothing(ask, answer, state):
    [status, (kept, message)], requests = ask(answer, "read", "keep")
    assert status["hub"] == state and "/elsewhere" not in requests
    assert (status["refresh_seconds"] > 600) == (state == "absent")
    assert not kept and message.endswith("try again shortly.")


def test_outside_a_hub_nothing_is_asked(ask, monkeypatch):
    monkeypatch.delenv("JUPYTERHUB_API_TOKEN")
    [status], requests = ask(queue, "read")
    assert (status["hub"], requests) == ("absent", [])


def test_a_hub_with_internal_ssl_is_shown_the_servers_certificate(ask, monkeypatch, tmp_path):
    ours = Credentials(tmp_path)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ours.authority)
    tls.load_cert_chain(ours.certificate, ours.key)
    tls.verify_mode = ssl.CERT_REQUIRED
    for name, path in {
        "CLIENT_CA": ours.authority,
        "CERTFILE": ours.certificate,
        "KEYFILE": ours.key,
    }.items():
        monkeypatch.setenv(f"JUPYTERHUB_SSL_{name}", str(path))
    [status], _ = ask(queue, "read", tls=tls)
    assert status["hub"] == "ready"
