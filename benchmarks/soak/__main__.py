"""Soak a hub on a sandbox of its own, and exit with 1 if a check fails. Needs the test extra."""

import argparse
import json
import logging
import os
import sys
import time
from collections import Counter
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

from gpuspawner.sandbox.folders import scratch_folder, state_folder
from tests.support.cluster import SharedCluster
from tests.support.hubs import Hubs

from .checks import gpu_seconds
from .guarantees import restorations
from .history import History
from .preemptions import PHASES, phases_at
from .run import Plan, Result, soak

_MOST = {"operations": 100_000, "users": 1000}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--operations", type=int, default=1000)
    parser.add_argument("--users", type=int, default=Plan.users)
    parser.add_argument("--minutes", type=float, default=Plan.minutes, help="stop operating after this long")
    parser.add_argument("--fault-every", type=int, default=Plan.fault_every, metavar="OPERATIONS")
    parser.add_argument("--kill-every", type=int, default=Plan.kill_every, metavar="OPERATIONS")
    parser.add_argument("--loss-every", type=int, default=Plan.loss_every, metavar="OPERATIONS")
    parser.add_argument("--config", type=Path, help="more hub configuration, such as planted_bug.py")
    parser.add_argument("--keep", type=Path, help="a new folder for the logs, the ledger and history.json")
    args = parser.parse_args()
    for name, most in _MOST.items():
        if not 1 <= getattr(args, name) <= most:
            parser.error(f"--{name} is out of range; give a number from 1 to {most:,}.")
    if args.config and not args.config.is_file():
        parser.error(f"{args.config} is not a file; give one with hub configuration.")
    if args.keep and args.keep.exists():
        parser.error(f"{args.keep} exists already; name a new folder.")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each restart would compile the hub again
    config = args.config.read_text() if args.config else ""
    plan = Plan(
        args.seed,
        args.operations,
        args.users,
        args.minutes,
        fault_every=args.fault_every,
        kill_every=args.kill_every,
        loss_every=args.loss_every,
        config=config,
    )
    began = time.monotonic()
    with (
        scratch_folder() as scratch,
        state_folder(args.keep or scratch / "state") as folder,
        SharedCluster(folder, scratch, stub_servers=True, durable=False) as cluster,
        closing(Hubs(cluster, [])) as start_hub,
    ):
        result = soak(cluster, start_hub, plan)
        (folder / "history.json").write_text(json.dumps(_as_json(result.history), default=_plain))
    _report(result, time.monotonic() - began)
    return int(any(result.findings.values()))


def _as_json(history: History) -> dict[str, object]:
    """A dependency is given by its id, or a long pipeline would be written out again for each step."""
    asks = [
        vars(ask) | {key: [other.job for other in getattr(ask, key)] for key in ("after", "after_any")}
        for ask in history.asks
    ]
    return asdict(replace(history, asks=[])) | {"asks": asks}


def _plain(value: object) -> object:
    return sorted(value) if isinstance(value, set) else str(value)


def _report(result: Result, seconds: float) -> None:
    history = result.history
    tallies = {
        "operations": result.operations,
        "faults": result.faults,
        "bookings": Counter(one.kind for one in history.bookings if one.is_certain),
        "leases taken back": result.taken,
    }
    for title, counts in tallies.items():
        print(f"{counts.total()} {title}: " + ", ".join(f"{kind} {n}" for kind, n in counts.most_common()))
    hit = Counter(phase for kill in history.kills for phase in phases_at(history, kill))
    print(f"{len(history.kills)} hub kills: " + ", ".join(f"{hit[phase]} with {phase}" for phase in PHASES))
    paused = sorted(ended - began for began, ended in restorations(history)) or [0]
    print(
        f"Restoring the queue took a median of {paused[len(paused) // 2]:.0f} s, at most {paused[-1]:.0f} s"
    )
    owed = sorted(result.owed) or [0]
    print(
        f"{len(result.owed)} waits within a guarantee or a reservation: "
        f"median {owed[len(owed) // 2]:.1f} s, longest {owed[-1]:.1f} s, not counting outages"
    )
    waited = [pods for ask, pods in history.answers() if ask.in_line and not ask.job]
    print(
        f"{seconds:.0f} s, {len(history.pods)} pods, {sum(bool(ask.job) for ask in history.asks)} jobs, "
        f"{len(waited)} servers in line, of which {sum(any(p.ran for p in pods) for pods in waited)} ran"
    )
    jobs = [(ask, pods) for ask, pods in history.answers() if ask.job and any(pod.ran for pod in pods)]
    kinds = {
        "runs of sweeps": sum(bool(ask.sweep) for ask, _ in jobs),
        "dependents": sum(bool(ask.after or ask.after_any) for ask, _ in jobs),
        "retried": sum(any(map(history.was_struck, pods[:-1])) for _, pods in jobs),
        "on several nodes": sum(ask.nodes > 1 for ask, _ in jobs),
        "without GPUs": sum(not ask.cards for ask, _ in jobs),
    }
    print(f"{len(jobs)} jobs ran: " + ", ".join(f"{n} {kind}" for kind, n in kinds.items()))
    recorded, observed = gpu_seconds(history)
    print(
        f"{len(history.ledger)} leases: {recorded:.0f} GPU-seconds in the ledger, {observed:.0f} observed "
        f"({(recorded - observed) / (observed or 1):+.2%})"
    )
    for check, found in result.findings.items():
        print(f"{check}: {f'{len(found)} FAILED' if found else 'ok'}")
        for sentence in found[:20]:
            print(f"  {sentence}")


if __name__ == "__main__":
    sys.exit(main())
