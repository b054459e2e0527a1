"""What a sweep of 1,000 costs a real hub under the default policy: submitted, listed, restored, cancelled."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuspawner.model.jobs.sweeps import MOST_RUNS
from gpuspawner.sandbox.nodes import T4, gpu_node
from tests.support import wait_for
from tests.support.hubs import RunningHub
from tests.support.jobs import RWX, job, jobs, submit

from . import results
from .pair import sandbox

_CONFIG = RWX + f"import runpy; runpy.run_path({str(Path(__file__).with_name('probe.py'))!r})['install'](c)"
_EACH = {"lr": [10**-n for n in range(10)], "seed": list(range(MOST_RUNS // 10))}
_COMMAND = ["sh", "-c", "exec sleep 600", "{lr}", "{seed}"]


def _round(hub: RunningHub, stalls: dict[str, list[float]]) -> float:
    """Returns how long the sweep took to be accepted."""

    @contextmanager
    def watching(what: str) -> Iterator[None]:
        hub.api("GET", "probe")
        yield
        stalls[what].append(float(hub.api("GET", "probe").json()))

    def until_it_runs() -> None:
        wait_for(lambda: jobs(hub)[-1]["counts"]["running"])

    with watching("submitted"):
        began = time.monotonic()
        sweep = submit(hub, "ada", _COMMAND, each=_EACH)
        accepted = time.monotonic() - began
        until_it_runs()
    with watching("listed"):
        assert len(job(hub, sweep)["runs"]) == MOST_RUNS
    with watching("cancelled"):
        assert hub.api("DELETE", f"gpu/jobs/{sweep}").json()["counts"]["cancelled"] == MOST_RUNS
    with watching("retried"):
        assert hub.api("POST", f"gpu/jobs/{sweep}/retry").status_code == 201
        until_it_runs()
    hub.kill()
    hub.start()
    # Either may be the one that runs, as a retry passes a run whose earlier pod is still there.
    wait_for(lambda: any(job(hub, f"{sweep}-{number}").get("place") for number in (1, 2)))
    whole, own = hub.api("GET", "probe?both=1").json()  # the whole start of the hub
    stalls["restored"].append(whole)
    stalls["restored, without full garbage collections"].append(own)
    assert hub.api("DELETE", f"gpu/jobs/{sweep}").ok
    return accepted


def run(rounds: int) -> None:
    stalls: dict[str, list[float]] = defaultdict(list)
    with sandbox() as cluster:
        cluster.set_nodes([gpu_node("t4", T4, 4)])
        hub = RunningHub(cluster, {"jobs": {"enabled": True}}, _CONFIG, "full", None)
        with hub.hub:
            accepted = [_round(hub, stalls) for _ in range(rounds)]
    results.figure(f"A sweep of {MOST_RUNS:,} is accepted", accepted, 2)
    for what, found in stalls.items():
        results.figure(f"Longest stall: the sweep is {what}", found, 0.1)
