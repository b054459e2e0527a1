"""Run gpuspawner and stock KubeSpawner by turns on one sandbox, and print how they compare."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from . import estimates, large, policy_edit, queue_pass, reports, results, spawns, sweeps, watchers
from .trace_to_cluster import made_up_nodes, read_nodes

USUAL = ("spawn", "burst", "large", "watchers", "queue", "estimates", "reports")
PARTS = (*USUAL, "hand-off", "policy-edit", "sweep")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parts = f"any of {', '.join(PARTS)}; by default all but the last three"
    parser.add_argument("parts", nargs="*", metavar="PART", help=parts)
    parser.add_argument("--nodes", type=Path, help="the trace's node list; by default 1,213 made-up nodes")
    parser.add_argument("--tasks", type=Path, help="the trace's list of requests, for the estimates")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if (options.tasks or "estimates" in options.parts) and not (options.tasks and options.tasks.is_file()):
        parser.error("the estimates need --tasks, with the trace's openb_pod_list_gpuspec33.csv")
    return options


def main() -> None:
    options = _options()
    parts = options.parts or USUAL
    nodes = read_nodes(options.nodes) if options.nodes else made_up_nodes()
    results.heading()
    if chosen := [part for part in parts if part in spawns.PARTS]:
        spawns.run(chosen, options.rounds)
    if "large" in parts:
        large.run(nodes, options.rounds)
    if "policy-edit" in parts:
        policy_edit.run(options.rounds)
    if "sweep" in parts:
        sweeps.run(options.rounds)
    # These three do not go by the clock, so they can have the second core while the ledgers are filled.
    with ProcessPoolExecutor(1, get_context("spawn")) as beside:
        others = [beside.submit(watchers.run)] if "watchers" in parts else []
        others += [beside.submit(queue_pass.run, nodes)] if "queue" in parts else []
        others += (
            [beside.submit(estimates.run, options.tasks)] if "estimates" in parts and options.tasks else []
        )
        if "reports" in parts:
            reports.run(options.rounds)
        for other in others:
            other.result()


if __name__ == "__main__":
    main()
