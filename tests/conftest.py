"""Fixtures. Each imports and starts what it needs on first use, so unit tests need no cluster."""

import contextlib
import json
import os
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# Container images often set this, and then each of some hundred hubs would compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

sys.modules["rfc3987_syntax"] = None  # as in gpuspawner.sandbox.launch

# Under nohup or in the background, the programs that tests start would ignore these. A handler is not inherited.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

SLOWEST = [
    "scenarios/demo",
    "scenarios/soak",
    "scenarios/restarts",
    "scenarios/pausing_lab",
    "scenarios/pausing",
    "scenarios/corpus",
    "scenarios/autoscaling",
    "scenarios/home_setups",
    "scenarios/first_notebook",
    "scenarios/idle_pauses",
    "scenarios/taking_back",
    "scenarios/install",
    "scenarios/saved_state",
    "browser/page",
    "hub/limits",
    "hub/jobs",
    "hub/availability",
    "hub/ledger",
    "hub/homes",
    "hub/doctor",
    "hub/idle",
    "hub/queue",
    "hub/pods",
]

_live_hubs = []


def pytest_collection_modifyitems(config, items):
    """Workers take the slowest files first and the unit tests last, so that they finish together."""

    def rank(item):
        name = f"{item.path.parent.name}/{item.path.stem.removeprefix('test_')}"
        return SLOWEST.index(name) if name in SLOWEST else len(SLOWEST) + name.startswith("unit/")

    if hasattr(config, "workerinput"):
        items.sort(key=rank)


def pytest_collection_finish(session):
    """The first run downloads Kubernetes, which must not count against a test's time."""
    needs = {"cluster", "demo", "module_demo"}
    if any(needs.intersection(item.fixturenames) for item in session.items):
        from gpuspawner.sandbox import binaries

        binaries.fetch()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Show the end of each running hub's log under a failure."""
    report = yield
    if report.failed:
        for hub in _live_hubs:
            report.sections.append((f"log of {hub.namespace}", "\n".join(hub.log().splitlines()[-60:])))
    return report


@pytest.fixture(scope="session")
def cluster():
    """One control plane for the whole run, with the default nodes and stub servers."""
    from gpuspawner.sandbox.folders import scratch_folder, state_folder
    from gpuspawner.sandbox.nodes import default_nodes
    from tests.support.cluster import SharedCluster

    with (
        scratch_folder() as scratch,
        state_folder(scratch / "state") as folder,
        SharedCluster(folder, scratch, stub_servers=True, durable=False) as running,
    ):
        running.set_nodes(default_nodes())
        yield running


@pytest.fixture(scope="session")
def proxies(cluster):
    from tests.support.proxies import Proxies

    with Proxies(cluster) as pool:
        yield pool


def _hubs(cluster, proxies):
    from tests.support.hubs import Hubs

    with contextlib.closing(Hubs(cluster, _live_hubs, proxies)) as hubs:
        yield hubs


@pytest.fixture
def start_hub(cluster, proxies):
    """start_hub(policy=None, config="", rights="full", nodes=None, namespace=None), for one test."""
    yield from _hubs(cluster, proxies)


@pytest.fixture(scope="module")
def start_module_hub(cluster, proxies):
    """As `start_hub`, for hubs that a module's tests share."""
    yield from _hubs(cluster, proxies)


@pytest.fixture(scope="module")
def relay(cluster):
    """A way to the API server on which a test can make requests fail."""
    from tests.support.relay import Relay

    with Relay(cluster) as running:
        yield running


def _demos(tmp_path_factory):
    from tests.support.demo import Demo

    with contextlib.ExitStack() as stack:

        def start(*args, state=None, wait=True, **options):
            running = Demo(args, tmp_path_factory.mktemp("demo"), state, **options)
            stack.callback(running.close)
            if wait:
                running.wait_until_ready()
                _live_hubs.append(running)
                stack.callback(_live_hubs.remove, running)
            return running

        yield start


@pytest.fixture
def demo(tmp_path_factory):
    """demo(*args, state=None, env=None, wait=True) runs the real command, on a cluster of its own."""
    yield from _demos(tmp_path_factory)


@pytest.fixture(scope="module")
def module_demo(tmp_path_factory):
    """As `demo`, for one that a module's tests share."""
    yield from _demos(tmp_path_factory)


@pytest.fixture(scope="module")
def inbox():
    """A webhook on loopback. Yields its port, and the notices that it has got as (path, text)."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append((self.path, f"{notice['title']}: {notice['message']}"))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port, received
        server.shutdown()


# Playwright keeps an event loop running on this thread, which must not outlast its module.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    from tests.support.chromium import launch
    from tests.support.pages import PATIENCE

    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright, contextlib.closing(launch(playwright)) as chromium:
        yield chromium
