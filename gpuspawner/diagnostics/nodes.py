"""Do the nodes offer the GPUs that they have, and say what they are?"""

from collections.abc import Iterator
from datetime import timedelta

from ..model.annotations import parse_time
from ..model.cluster.karpenter import POOL_LABEL
from ..model.cluster.objects import Node
from ..model.devices.gpu_types import vendor
from ..model.devices.labels import uncounted_gpus
from ..model.policy.schema import Policy
from ..model.scheduling import Json, selects
from ..model.sources import hami
from ..model.wording import listing
from ..scheduler.admission.pools import pool_types
from . import fixes
from .dra import dra_nodes
from .evidence import Evidence, dig, name_of, namespace_of
from .findings import Finding, Outcomes
from .plugins import has_gpus, is_crashing, node_vendor, plugin_vendor, plugins, spec_of

_STARTING = timedelta(minutes=10)
_MIXED_MODELS = "labels describe"


def _nodes(evidence: Evidence) -> Iterator[tuple[Node, Json]]:
    for manifest in evidence.objects.every("Node"):
        yield evidence.inventory.nodes[name_of(manifest)], manifest


def _youth(manifest: Json, evidence: Evidence) -> str:
    born = parse_time(manifest["metadata"].get("creationTimestamp"))
    young = evidence.objects.live and born and evidence.now - born < _STARTING
    return " It joined under 10 minutes ago, so it may still be starting." if young else ""


def no_gpus(evidence: Evidence) -> Outcomes:
    if any(has_gpus(node) for node, _ in _nodes(evidence)) or dra_nodes(evidence):
        return
    policy = evidence.policy_or_default
    if pool_types(policy, evidence.inventory) or not policy.check_availability:
        return
    sure = isinstance(evidence.reading, Policy) and not evidence.objects.gaps("NodePool")
    yield Finding(
        "error" if sure else "warning",
        "cluster",
        "No node offers a GPU or is labelled as having one, and no pool is known that could add one.",
        "If an autoscaler adds GPU nodes, declare them under `pools` in the policy. "
        f"If a node has a GPU: {fixes.install_plugin(evidence.platform)}",
    )


def gpu_resource_missing(evidence: Evidence) -> Outcomes:
    by_dra = dra_nodes(evidence)
    for node, manifest in _nodes(evidence):
        if node.offers or not has_gpus(node) or node.name in by_dra:
            continue
        problem = " ".join(node.problems) or "It has an NVIDIA card but offers no GPU resource."
        if uncounted_gpus(node.allocatable):
            fix = "To bring them under the limits and the queue, share them with NVIDIA's device plugin."
            yield Finding("warning", f"node/{node.name}", problem, fix)
            continue
        if hami.REGISTER in problem or "in HAMi" in problem:
            fix = "Read the log of the node's hami-device-plugin pod, and restart it."
        elif "MIG layout" in problem:
            fix = "Set its label nvidia.com/mig.config to one size of slice, or use the MIG strategy `mixed`."
        else:
            problem += _cause(node, evidence) + _youth(manifest, evidence)
            fix = fixes.install_plugin(evidence.platform, node_vendor(node), node.labels)
        yield Finding("error", f"node/{node.name}", problem, fix)


def _cause(node: Node, evidence: Evidence) -> str:
    for pod in evidence.objects.seen("Pod"):
        if dig(pod, "spec", "nodeName") == node.name and plugin_vendor(pod) and is_crashing(pod):
            return f" The plugin crashes there: see `kubectl logs {name_of(pod)} -n {namespace_of(pod)}`."
    installed = plugins(evidence, node_vendor(node))
    if installed and not any(selects(spec_of(d), node.name, node.labels) for d in installed):
        return f" The node selector or affinity of {name_of(installed[0])} leaves it out."
    return (
        "" if installed or evidence.objects.gaps("DaemonSet") else " No device plugin DaemonSet is installed."
    )


def node_never_leaves(evidence: Evidence) -> Outcomes:
    claims = {dig(claim, "status", "nodeName"): claim for claim in evidence.objects.seen("NodeClaim")}
    for node, manifest in _nodes(evidence):
        if POOL_LABEL not in node.labels or "deletionTimestamp" in manifest["metadata"]:
            continue
        claim = claims.get(node.name)
        reasons = {condition.get("reason") for condition in dig(claim, "status", "conditions") or ()}
        lacks = "ResourceNotRegistered" in reasons or (has_gpus(node) and not node.offers)
        if not lacks or node.labels.get("karpenter.sh/initialized") == "true":
            continue
        target = f"nodeclaim {name_of(claim)}" if claim else f"node {node.name}"
        yield Finding(
            "error",
            f"node/{node.name}",
            "Karpenter waits for its GPU resource and never removes a node that is not initialised, "
            f"even an empty one, so it keeps billing until it expires.{_youth(manifest, evidence)}",
            f"Run `kubectl delete {target}`, and repair the plugin before the next node comes. "
            + fixes.install_plugin(evidence.platform, node_vendor(node), node.labels),
        )


def gpus_unhealthy(evidence: Evidence) -> Outcomes:
    replace, by_dra = fixes.replace_node(evidence.platform), dra_nodes(evidence)
    for node, manifest in _nodes(evidence):
        subject, is_offering = f"node/{node.name}", node.offers or (node.withdrawn and node.name in by_dra)
        problems = [problem for problem in node.problems if is_offering and _MIXED_MODELS not in problem]
        conditions = {c["type"]: str(c["status"]) for c in dig(manifest, "status", "conditions") or ()}
        if conditions.get("XidCriticalError") == "True":
            problems.append("It reports a critical XID error.")
        for problem in problems:
            fix = (
                f"Look for Xid in the node's `dmesg`, then {replace}. "
                "A withdrawn GPU returns only when its device plugin or DRA driver restarts."
            )
            yield Finding("error", subject, problem, fix)
        if node.labels.get("nvidia.com/mig.config.state") == "failed":
            fix = "Stop the node's GPU pods, and read the log of its nvidia-mig-manager pod."
            yield Finding("error", subject, "Its MIG layout could not be applied.", fix)
        if node.offers and node.closed == "not ready":
            fix = f"Read `kubectl describe node {node.name}`; if it does not recover, {replace}."
            yield Finding("warning", subject, "It is not ready, so its GPUs are out of service.", fix)


def feature_labels_missing(evidence: Evidence) -> Outcomes:
    for node, _ in _nodes(evidence):
        unnamed = [offer.type.resource for offer in node.offers if offer.type.model is None]
        if mixed := [problem for problem in node.problems if _MIXED_MODELS in problem]:
            yield Finding("warning", f"node/{node.name}", mixed[0], "Keep one model of card in each node.")
        elif unnamed:
            yield Finding(
                "warning",
                f"node/{node.name}",
                f"No label names the model of its {listing(unnamed)}, so profiles that ask for a model "
                "pass it over.",
                fixes.discover_features(evidence.platform, vendor(unnamed[0])),
            )
