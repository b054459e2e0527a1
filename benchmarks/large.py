"""The form, the loop and the hub's memory on a large cluster."""

import json
import time
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path

import psutil
import requests

from gpuspawner.model.scheduling import Json
from gpuspawner.sandbox.api import for_each, pod_path
from gpuspawner.sandbox.nodes import HOSTNAME_LABEL
from tests.support import wait_for
from tests.support.cluster import SharedCluster
from tests.support.hubs import RunningHub

from . import results
from .pair import by_turns, hubs, sandbox, start
from .tenants import NAMESPACE, pods_on

_PODS, _SERVERS, _FORMS = 10_000, 100, 30
_MOST_NODES, _MOST_PODS = 5000, 100_000
_PATH = f"/api/v1/namespaces/{NAMESPACE}/pods"


def _fill(cluster: SharedCluster, nodes: list[Json]) -> None:
    cluster.set_nodes(nodes)
    cluster.add_namespace(NAMESPACE)
    cluster.run(for_each(partial(cluster.api.ensure, _PATH), pods_on(nodes, _PODS)))
    pending = f"{_PATH}?fieldSelector=status.phase%3DPending&limit=1"
    while cluster.run(cluster.api.items(pending)):
        time.sleep(2)


def _churn(cluster: SharedCluster, nodes: list[Json]) -> Iterator[None]:
    """Each step replaces a pod, so that no form can be answered from the last one."""
    for pod in pods_on(nodes, _PODS, seed=1):
        made = cluster.run(cluster.api.request("POST", _PATH, pod))
        time.sleep(0.05)
        yield
        cluster.run(cluster.api.request("DELETE", pod_path(made), {"gracePeriodSeconds": 0}))


def _readers(hub: RunningHub) -> list[requests.Session]:
    """Users in no group, in one with a guarantee, and in the class whose reservation is open."""
    for number, groups in zip(range(_FORMS), cycle([[], ["lab-0"], ["course", "lab-1"]])):
        hub.add_user(f"reader-{number}", groups)
    return [hub.login(f"reader-{number}") for number in range(_FORMS)]


def _forms(
    pair: Sequence[RunningHub],
    readers: Sequence[Sequence[requests.Session]],
    churn: Iterator[None],
    rounds: int,
) -> list[list[list[float]]]:
    """Each form of a round is another user's."""
    times = [[[] for _ in range(rounds)] for _ in pair]
    for number in range(rounds * _FORMS):
        for side in by_turns(number):
            next(churn)
            began = time.perf_counter()
            response = readers[side][number % _FORMS].get(f"{pair[side].url}/hub/spawn")
            times[side][number // _FORMS].append(time.perf_counter() - began)
            assert response.ok and "No GPU" in response.text and (not side or " free" in response.text)
    return times


def _record(nodes: list[Json], model: Json, file: Path) -> None:
    """What the cluster lacks of the largest size. Each pod is as the API server sent `model`."""
    more = [deepcopy(node) for node in islice(cycle(nodes), _MOST_NODES - len(nodes))]
    for number, node in enumerate(more):
        node["metadata"]["name"] = node["metadata"]["labels"][HOSTNAME_LABEL] = f"recorded-{number}"
    pods = (
        {**pod, "metadata": model["metadata"] | pod["metadata"], "status": model["status"]}
        for pod in pods_on(more, _MOST_PODS - _PODS, seed=2)
    )
    with file.open("w") as out:
        out.writelines(json.dumps(manifest) + "\n" for manifest in chain(more, pods))


def _stalls(during: str, ours: RunningHub, stock: RunningHub | None = None, target: float = 0.1) -> None:
    """Prints the longest since the last call."""
    time.sleep(0.1)
    whole, own = ours.api("GET", "probe?both=1").json()
    results.figure(
        f"Longest stall: {during}", [whole], target, against=stock and stock.api("GET", "probe").json()
    )
    results.figure("  without full garbage collections", [own], None)


def _added_memory(pair: Sequence[RunningHub]) -> float:
    stock, ours = (psutil.Process(hub.hub.pid).memory_info().rss for hub in pair)
    return (ours - stock) / 1e6


def _start_servers(hub: RunningHub, profile: str) -> None:
    for number in range(_SERVERS):
        hub.add_user(f"user-{number}")
        start(hub, f"user-{number}", profile)


def _look(hub: RunningHub) -> None:
    for _ in range(5):
        hub.api("GET", "gpu/cluster").raise_for_status()
        hub.api("GET", "../metrics").raise_for_status()


def run(nodes: list[Json], rounds: int) -> None:
    size, megabytes = f"{len(nodes):,} nodes", "{:.0f} MB".format
    with sandbox() as cluster:
        _fill(cluster, nodes)
        with hubs(cluster, probed=True) as pair:
            stock, ours = pair
            wait_for(
                lambda: any(card["free"] for card in ours.api("GET", "gpu/profiles").json()["profiles"]), 300
            )
            _stalls("the first list and count", ours, stock)
            for hub in pair:
                _start_servers(hub, "t4")
            _stalls(f"{_SERVERS} spawns", ours, stock)

            readers, churn = [_readers(hub) for hub in pair], _churn(cluster, nodes)
            # Stock draws its form at a user's first visit, and keeps that until their server has stopped.
            results.ratio(f"The form at a first visit, {size}, once", *_forms(pair, readers, churn, 1), 1.5)
            results.ratio(f"The form, {size} and {_PODS:,} pods", *_forms(pair, readers, churn, rounds), 1.5)
            _stalls("those forms", ours, stock)
            results.figure(f"Added hub memory, {size}", [_added_memory(pair)], None, megabytes)
            _look(ours)
            _stalls("the admin's map, and metrics", ours)

            model = cluster.run(cluster.api.items(f"{_PATH}?limit=1"))[0]
            _record(nodes, model, recording := cluster.folder / "recording.jsonl")
            ours.api("POST", "probe", json={"file": str(recording)}, timeout=600).raise_for_status()
            size, larger = f"{_MOST_NODES:,} nodes", _forms(pair, readers, churn, rounds)
            results.ratio(f"The form, {size} and {_MOST_PODS:,} pods", *larger, 1.5)
            _stalls(f"the list and forms at {size}", ours, stock, 0.05)
            results.figure(f"Added hub memory, {size}", [_added_memory(pair)], 60, megabytes)
            against, own = (hub.api("DELETE", "probe").json() for hub in pair)
            results.figure("A full garbage collection there", [own], None, against=against)
