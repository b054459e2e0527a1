"""Convert the node list of Alibaba's cluster-trace-gpu-v2023 into a Kubernetes List of nodes.

python benchmarks/trace_to_cluster.py nodes.csv > cluster.json
"""

import argparse
import csv
import json
import sys
from pathlib import Path

from gpuspawner.sandbox.nodes import T4, V100, Card, Node, gpu_node, node

CARDS = {
    "A10": Card("NVIDIA-A10", 23028, "ampere", (8, 6)),
    "P100": Card("Tesla-P100-PCIE-16GB", 16384, "pascal", (6, 0)),
    "T4": T4,
    "V100M16": V100,
    "V100M32": Card("Tesla-V100-SXM2-32GB", 32768, "volta", (7, 0)),
}


def convert(row: dict[str, str]) -> Node:
    name, model, count = row["sn"], row["model"], int(row["gpu"])
    size = {"cpu": f"{int(row['cpu_milli'])}m", "memory": f"{int(row['memory_mib'])}Mi", "zone": None}
    if not count:
        return node(name, **size)
    if model in CARDS:
        return gpu_node(name, CARDS[model], count, **size)
    # The trace does not disclose G1 to G3, so their memory and compute capability stay unknown.
    labels = {"product": model, "count": str(count), "replicas": "1", "sharing-strategy": "none"}
    return node(
        name,
        labels={f"nvidia.com/gpu.{key}": value for key, value in labels.items()},
        resources={"nvidia.com/gpu": count},
        **size,
    )


def made_up_nodes(count: int = 1213) -> list[Node]:
    """For those who do not have the trace."""
    kinds = [(card, gpus) for card in CARDS.values() for gpus in (2, 4, 8)]
    return [gpu_node(f"node-{n}", *kinds[n % len(kinds)], cpu=96, memory="384Gi") for n in range(count)]


def read_nodes(path: Path) -> list[Node]:
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            nodes = [convert(row) for row in csv.DictReader(file)]
    except OSError as error:
        sys.exit(f"{path} cannot be read ({error.strerror}).")
    except (KeyError, TypeError, ValueError, csv.Error):
        nodes = []
    if not nodes:
        sys.exit(f"{path} is not the trace's node list, with columns sn, cpu_milli, memory_mib, gpu, model.")
    return nodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("nodes", type=Path, help="the trace's openb_node_list_gpu_node.csv")
    nodes = read_nodes(parser.parse_args().nodes)
    json.dump({"apiVersion": "v1", "kind": "List", "items": nodes}, sys.stdout)


if __name__ == "__main__":
    main()
