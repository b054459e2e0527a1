"""How long servers take to start: one, a hundred at once, and the next waiter's."""

import random
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from functools import partial

from kubernetes import watch

from gpuspawner.sandbox.nodes import T4, gpu_node, node
from tests.support import wait_for
from tests.support.cluster import SharedCluster
from tests.support.hubs import RunningHub

from . import results
from .pair import by_turns, cpu_seconds, hubs, sandbox, start

PARTS = ("spawn", "burst", "hand-off")
_SPAWNS, _BURST, _WAITERS = 10, 100, 10  # in each round


def _timed_start(hub: RunningHub, user: str) -> float:
    began = time.perf_counter()
    start(hub, user, "t4")
    return time.perf_counter() - began


def add_users(hub: RunningHub, prefix: str, count: int) -> list[str]:
    users = [f"{prefix}-{n}" for n in range(count)]
    hub.api("POST", "users", json={"usernames": users}).raise_for_status()
    return users


def _stop_all(hub: RunningHub, users: Sequence[str]) -> None:
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(hub.stop, users))
    wait_for(lambda: not hub.pods(), 120)


def one_spawn(pair: Sequence[RunningHub], rounds: int) -> None:
    first, again = ([[[] for _ in range(rounds)] for _ in pair] for _ in range(2))
    for number in range(rounds):
        users = [add_users(hub, f"one{number}", _SPAWNS) for hub in pair][0]  # noqa: RUF015
        for turn, user in enumerate(users):
            for times in (first, again):
                for side in by_turns(turn):
                    times[side][number].append(_timed_start(pair[side], user))
                    pair[side].stop(user)
    results.ratio("One spawn, with a home", *again, 0.55)
    results.ratio("One spawn, making the home", *first, 1.0)


def _burst(hub: RunningHub, users: Sequence[str]) -> tuple[float, float]:
    """How long it took, and the hub's CPU time. A spawn that fails ends the benchmark."""
    began, used = time.perf_counter(), cpu_seconds(hub)
    with ThreadPoolExecutor(len(users)) as pool:
        list(pool.map(partial(_timed_start, hub), users))
    figures = time.perf_counter() - began, cpu_seconds(hub) - used
    _stop_all(hub, users)
    return figures


def burst(pair: Sequence[RunningHub], rounds: int) -> None:
    users = [add_users(hub, "burst", _BURST) for hub in pair][0]  # noqa: RUF015
    first = [[[_burst(hub, users)[0]]] for hub in pair]
    again, cpu = ([[] for _ in pair] for _ in range(2))
    for number in range(rounds):
        for side in by_turns(number):
            took, used = _burst(pair[side], users)
            again[side].append([took])
            cpu[side].append([used])
    results.ratio(f"{_BURST} users at once, with homes", *again, 0.75, each=1.0)
    results.ratio("  the hub's CPU time for them", *cpu, None)
    results.ratio(f"{_BURST} users at once, making the homes, once", *first, 1.0)


def _free_the_gpu(hub: RunningHub, user: str) -> float:
    """Returns when the API server showed the pod gone."""
    version = hub.core.list_namespaced_pod(hub.namespace, limit=1).metadata.resource_version
    with ThreadPoolExecutor(1) as pool:
        pool.submit(hub.api, "DELETE", f"users/{user}/server")
        events = watch.Watch(return_type="object").stream(
            hub.core.list_namespaced_pod, hub.namespace, resource_version=version, timeout_seconds=60
        )
        next(event for event in events if event["type"] == "DELETED")
        return time.perf_counter()


def _hand_offs(hub: RunningHub, users: Sequence[str], chance: random.Random) -> list[float]:
    def ready(user: str) -> tuple[str, float]:
        start(hub, user, "t4")
        return user, time.perf_counter()

    holder, times = ready(users[0])[0], []
    with ThreadPoolExecutor(len(users)) as pool:
        waiting = set()
        for user in users[1:]:
            waiting.add(pool.submit(ready, user))
            time.sleep(0.25)
        while waiting:
            time.sleep(chance.uniform(0.5, 1.5))
            freed = _free_the_gpu(hub, holder)
            (done,), waiting = wait(waiting, return_when=FIRST_COMPLETED)
            holder, moment = done.result()
            times.append(moment - freed)
    _stop_all(hub, [holder])
    return times


def hand_off(pair: Sequence[RunningHub], rounds: int) -> None:
    times = [[] for _ in pair]
    for number in range(rounds):
        for side in by_turns(number):
            users = add_users(pair[side], f"next{number}", _WAITERS + 1)
            for user in users:  # so that each has a home
                start(pair[side], user, "cpu")
            _stop_all(pair[side], users)
            times[side].append(_hand_offs(pair[side], users, random.Random(number)))
    results.ratio("A freed GPU, until the next waiter is ready, p95", *times, 0.2, results.p95)
    results.ratio("The same, median", *times, None)


def set_gpus(cluster: SharedCluster, nodes: int, each: int) -> None:
    cluster.set_nodes([node("cpu"), *(gpu_node(f"t4-{n}", T4, each) for n in range(nodes))])
    time.sleep(1)


def run(parts: Sequence[str], rounds: int) -> None:
    with sandbox() as cluster:
        set_gpus(cluster, 20, 8)
        with hubs(cluster) as pair:
            for hub in pair:  # the first spawn starts KubeSpawner's reflectors
                start(hub, user := add_users(hub, "warm", 1)[0], "t4")
                hub.stop(user)
            if "spawn" in parts:
                one_spawn(pair, rounds)
            if "burst" in parts:
                burst(pair, rounds)
            if "hand-off" in parts:
                pair[1].set_policy({})  # or the one GPU would be kept for the class
                set_gpus(cluster, 1, 1)
                hand_off(pair, rounds)
