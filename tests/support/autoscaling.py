"""Node pools, and the sandbox's provisioner for the length of one test."""

import pytest

from gpuspawner.sandbox.autoscaling import resources
from gpuspawner.sandbox.autoscaling.pools import CAPACITY_LABEL, KNOB

KNOBS = {
    "launch_delay",  # seconds from the claim to the node
    "plugin_delay",  # seconds from the node to its GPU resource
    "start_delay",  # seconds that its pods spend pulling images
    "no_plugin",
    "feature_labels",  # the node gains GPU Feature Discovery's labels too
    "stock_out",  # a message; as in Karpenter, the claim gets only an event and is deleted at once
    "create_error",  # a message; as in Karpenter, the claim stays with Launched=Unknown
    "launch_error",  # a message; the claim stays with Launched=False
    "style",
}


def node_pool(
    name,
    families=("g4dn",),
    gpus=4,
    requirements=(),
    labels=None,
    capacity_types=("on-demand",),
    consolidate_after="2s",
    **knobs,
):
    """A tainted NodePool with a limit of `gpus`, or with none for None."""
    knobs = {knob.replace("-", "_"): value for knob, value in knobs.items()}
    assert knobs.keys() <= KNOBS
    notes = {
        KNOB + knob.replace("_", "-"): str(value).lower() if isinstance(value, bool) else str(value)
        for knob, value in knobs.items()
    }
    listed = {"karpenter.k8s.aws/instance-family": families, CAPACITY_LABEL: capacity_types}
    own = [{"key": key, "operator": "In", "values": list(values)} for key, values in listed.items() if values]
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": name, "annotations": notes},
        "spec": {
            "template": {
                "metadata": {"labels": dict(labels or {})},
                "spec": {
                    "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "gpu"},
                    "requirements": [*own, *requirements],
                    "taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}],
                },
            },
            "disruption": {
                "consolidationPolicy": "WhenEmptyOrUnderutilized",
                "consolidateAfter": consolidate_after,
            },
            **({} if gpus is None else {"limits": {"nvidia.com/gpu": str(gpus)}}),
        },
    }


class Autoscaler:
    def __init__(self, cluster, provisioner):
        self._cluster = cluster
        self._provisioner = provisioner

    def add(self, pool):
        """Add a pool, or replace the one of its name. New knobs apply to nodes on their way too."""
        self._cluster.run(self._provisioner.add(pool))

    def pools(self):
        return self._cluster.run(self._cluster.api.items(resources.POOLS))

    def claims(self):
        self._cluster.check()
        return self._cluster.run(self._cluster.api.items(resources.CLAIMS))

    def nodes(self):
        """The nodes that it launched."""
        self._cluster.check()
        return [
            node
            for node in self._cluster.nodes()
            if node["spec"].get("providerID", "").startswith("sandbox:")
        ]

    def interrupt(self, node_name):
        """Taint the node, evict its pods and remove it, as a spot interruption does."""
        self._cluster.run(self._provisioner.interrupt(node_name))

    def cycle(self):
        """Return after the provisioner has looked at everything once more."""
        self._cluster.run(self._provisioner.cycle())


@pytest.fixture
def autoscaler(cluster):
    """Karpenter's definitions exist from here on, so name this fixture before starting a hub."""
    with cluster.provisioner() as provisioner:
        yield Autoscaler(cluster, provisioner)
