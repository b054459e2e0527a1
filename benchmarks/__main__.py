"""Run gpuspawner and stock KubeSpawner by turns on one sandbox, and print how they compare."""

import argparse
from pathlib import Path

from . import large, policy_edit, reports, spawns, sweeps
from .results import heading
from .trace_to_cluster import made_up_nodes, read_nodes

PARTS = ("spawn", "burst", "hand-off", "large", "reports", "policy-edit", "sweep")


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--nodes", type=Path, help="the trace's node list; by default 1,213 made-up nodes")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    parts = options.parts or PARTS
    nodes = read_nodes(options.nodes) if options.nodes else made_up_nodes()
    heading()
    if chosen := [part for part in parts if part in spawns.PARTS]:
        spawns.run(chosen, options.rounds)
    if "large" in parts:
        large.run(nodes, options.rounds)
    if "reports" in parts:
        reports.run(options.rounds)
    if "policy-edit" in parts:
        policy_edit.run(options.rounds)
    if "sweep" in parts:
        sweeps.run(options.rounds)


if __name__ == "__main__":
    main()
