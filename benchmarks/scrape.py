"""The CPU time of one scrape of the gpuspawner series, on a cluster whose GPUs are leased one by one.

python benchmarks/scrape.py cluster.json --leases 5000

The hub's own classes do the work, but the inventory is filled from the file, with no API server.
"""

import argparse
import json
import logging
import statistics
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from prometheus_client import REGISTRY, generate_latest

from gpuspawner.controller.accounting import Accountant
from gpuspawner.controller.activity import Activity
from gpuspawner.controller.admission import Admission
from gpuspawner.controller.history import History
from gpuspawner.controller.metrics import Metrics
from gpuspawner.controller.problems import Problems
from gpuspawner.controller.sources import Sources
from gpuspawner.controller.tasks import Supervisor
from gpuspawner.controller.workloads import Workloads
from gpuspawner.kube.view import View
from gpuspawner.model.annotations import LEASE, Account, HubIdentity, Lease, Owner
from gpuspawner.model.policy.schema import Policy
from gpuspawner.model.policy.text import read_policy
from gpuspawner.model.scheduling import Json

HUB = HubIdentity("hub", "hub", "lab")


class FilledView(View):
    """Filled by its caller, and not by watches."""

    not_ready = None


def offline_hub(
    nodes: list[Json], policy: Policy, inherited: Sequence[str] = (), identity: HubIdentity = HUB
) -> Any:
    """A hub's own parts, with no API server, ledger or keeper. Its `metrics` are in no registry."""
    absent: Any = None
    fine: Any = SimpleNamespace(problem=None, not_ready=None, policy=policy)
    tasks = Supervisor(logging.getLogger("hub"))
    view = FilledView(absent, identity.namespace, tasks.log)
    view.inventory.knows_nodes = view.inventory.knows_all_pods = True
    for node in nodes:
        view.inventory.add(node)
    admission = Admission(identity, view, fine, History(fine, fine))
    workloads = Workloads(admission, tasks)
    accountant, sources = (
        Accountant(admission, workloads, fine, absent, tasks.log),
        Sources(30, None, (), frozenset(), 120),
    )
    activity = Activity(sources, view.inventory, accountant, workloads, fine, tasks.log)
    problems = Problems(admission, activity, fine, fine, fine)
    REGISTRY.unregister(metrics := Metrics(admission, activity, problems, inherited, tasks.log))
    parts = {"admission": admission, "workloads": workloads, "tasks": tasks, "metrics": metrics}
    parts |= {"accountant": accountant, "problems": problems}
    return SimpleNamespace(view=view, allocator=admission.allocator, **parts)


def add_leases(inventory: Any, count: int) -> None:
    units = [
        (name, gpu) for gpu, on in inventory.offers.items() for name in on for _ in range(on[name].units)
    ]
    for number, (node, gpu) in enumerate(units[:count]):
        name = f"user-{number}"
        owner = Owner(HUB.name, name, Account(number, datetime.now(UTC)))
        lease = Lease(name, owner, Fraction(gpu.cards), gpu, gpu.slug, hub_namespace="lab")
        notes = owner.annotations() | {LEASE: lease.annotation()}
        requests = {gpu.resource: "1", "cpu": "1", "memory": "1Gi"}
        inventory.add(
            {
                "kind": "Pod",
                "metadata": {"name": name, "namespace": "lab", "uid": name, "annotations": notes},
                "spec": {"nodeName": node, "containers": [{"resources": {"requests": requests}}]},
            }
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cluster", type=Path, help="what trace_to_cluster.py wrote")
    parser.add_argument("--leases", type=int, default=500)
    parser.add_argument("--policy", type=Path, help="with guarantees or reservations, to include their cost")
    options = parser.parse_args()
    policy = read_policy(options.policy.read_bytes(), "policy").policy if options.policy else Policy()
    hub = offline_hub(json.loads(options.cluster.read_text())["items"], policy)
    inventory, times = hub.view.inventory, []
    add_leases(inventory, options.leases)
    for _ in range(21):
        began = time.process_time()
        text = generate_latest(hub.metrics).decode()
        times.append(time.process_time() - began)
    series = sum(line.startswith("gpuspawner_") for line in text.splitlines())
    print(
        f"{len(inventory.nodes)} nodes, {len(inventory.notebooks)} leases: {series} series, "
        f"median {statistics.median(times) * 1000:.0f} ms, most {max(times) * 1000:.0f} ms"
    )


if __name__ == "__main__":
    main()
