"""What it costs the hub that 200 JupyterLab tabs and 20 admin pages are open.

The tabs and pages are threads that ask what the real ones ask, as often, with the same credentials.
"""

import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import requests

from tests.support.hubs import RunningHub

from . import results
from .pair import BOTH, cpu_seconds, everything_on, sandbox, start
from .spawns import add_users, set_gpus

_TABS, _PAGES = 200, 20
_TAB_SECONDS = 30  # GPUStatus.refresh_seconds
_CLUSTER_TAB = {
    "cluster?shared=1&live=1": 3,
    "mine?live=1": 30,
    "grants?live=1": 30,
}  # as its scripts have it
_SETTLING, _SECONDS = 5, 30


def _server_tokens(hub: RunningHub) -> list[str]:
    variables = (entry for pod in hub.pods() for entry in pod["spec"]["containers"][0]["env"])
    return [entry["value"] for entry in variables if entry["name"] == "JUPYTERHUB_API_TOKEN"]


def _admins_page(hub: RunningHub, name: str) -> Callable[[str], requests.Response]:
    hub.api("POST", f"users/{name}", json={"admin": True}).raise_for_status()
    session = hub.login(name)
    session.get(f"{hub.url}/hub/gpu").raise_for_status()
    headers = {"X-XSRFToken": session.cookies["_xsrf"]}
    return lambda path: session.get(f"{hub.url}/hub/api/gpu/{path}", headers=headers)


def _follow(until: float, ask: Callable[[], requests.Response], seconds: float, first: float) -> None:
    pause = first
    while time.monotonic() + pause < until:
        time.sleep(pause)
        (response := ask()).raise_for_status()
        pause = response.json().get("refresh_seconds", seconds)


def _share_meanwhile(hub: RunningHub) -> float:
    before = cpu_seconds(hub)
    time.sleep(_SECONDS)
    return (cpu_seconds(hub) - before) / _SECONDS


def share_of_a_core(hub: RunningHub) -> float:
    askers = [
        (partial(hub.api, "GET", "gpu/queue?live=1", token), _TAB_SECONDS) for token in _server_tokens(hub)
    ]
    assert len(askers) == _TABS
    for number in range(_PAGES):
        page = _admins_page(hub, f"admin-{number}")
        askers += [(partial(page, path), seconds) for path, seconds in _CLUSTER_TAB.items()]
    chance = random.Random(0)
    until = time.monotonic() + _SETTLING + _SECONDS
    with ThreadPoolExecutor(len(askers)) as pool:
        threads = [pool.submit(_follow, until, ask, n, chance.uniform(0, n)) for ask, n in askers]
        time.sleep(_SETTLING)
        share = _share_meanwhile(hub)
        for thread in threads:
            thread.result()
    return share


def run() -> None:
    with sandbox() as cluster:
        set_gpus(cluster, 35, 8)
        hub = RunningHub(cluster, everything_on(), BOTH, "full", None)
        with hub.hub:
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(lambda user: start(hub, user, "t4"), add_users(hub, "tab", _TABS)))
            share, idle = share_of_a_core(hub), _share_meanwhile(hub)
    results.figure(f"Hub's CPU: {_TABS} tabs and {_PAGES} admin pages", [share], 0.05, "{:.1%}".format)
    results.figure(f"  the same {_TABS} servers, with nothing open", [idle], None, "{:.1%}".format)
