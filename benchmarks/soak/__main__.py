"""Soak a hub on a sandbox of its own, and exit with 1 if a check fails. Needs the test extra."""

import argparse
import json
import logging
import os
import sys
import time
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

from gpuspawner.sandbox.folders import scratch_folder, state_folder
from tests.support.cluster import SharedCluster
from tests.support.hubs import Hubs

from .history import History
from .run import Plan, soak
from .summary import summary
from .timeline import timeline

_MOST = {"operations": 100_000, "users": 1000, "rate": 100}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--operations", type=int, default=1000)
    parser.add_argument("--users", type=int, default=Plan.users)
    parser.add_argument("--minutes", type=float, default=Plan.minutes, help="stop operating after this long")
    parser.add_argument("--rate", type=float, default=Plan.rate, help="the most operations a second")
    parser.add_argument("--fault-every", type=int, default=Plan.fault_every, metavar="OPERATIONS")
    parser.add_argument("--kill-every", type=int, default=Plan.kill_every, metavar="OPERATIONS")
    parser.add_argument("--loss-every", type=int, default=Plan.loss_every, metavar="OPERATIONS")
    parser.add_argument("--config", type=Path, help="more hub configuration, such as planted_bug.py")
    parser.add_argument("--keep", type=Path, help="a new folder for the logs, the ledger and the timeline")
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
        rate=args.rate,
        fault_every=args.fault_every,
        kill_every=args.kill_every,
        loss_every=args.loss_every,
        config=config,
    )
    began, history = time.monotonic(), History()
    with (
        scratch_folder() as scratch,
        state_folder(args.keep or scratch / "state") as folder,
        SharedCluster(folder, scratch, stub_servers=True, durable=False) as cluster,
        closing(Hubs(cluster, [])) as start_hub,
    ):
        try:
            result = soak(cluster, start_hub, plan, history)
        finally:
            (folder / "timeline.txt").write_text("".join(f"{line}\n" for line in timeline(history)))
            (folder / "history.json").write_text(json.dumps(_as_json(history), default=_plain))
        text = "\n".join(summary(result, time.monotonic() - began))
        (folder / "summary.txt").write_text(f"{text}\n")
    print(text)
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


if __name__ == "__main__":
    sys.exit(main())
