"""Does a pod get the GPUs that it asks for, and no others?"""

import re

from ..model.devices.gpu_types import VISIBLE, is_gpu, vendor
from ..model.policy.schema import Policy
from ..model.scheduling import Json, all_containers, container_requests
from ..model.wording import listing
from . import fixes
from .evidence import Evidence, dig, name_of, namespace_of, subject_of
from .findings import Finding, NotChecked, Outcomes
from .notebooks import base_spec, gpu_profiles
from .plugins import env_of, plugins, spec_of

_CUDA_IMAGE = re.compile(r"cuda|nvcr\.io|rapids|[:-]gpu\b")


def _classes(evidence: Evidence, policy: Policy) -> list[str | None]:
    """The runtime class that each GPU profile's pods get."""
    specs = [base_spec(evidence.hub, profile) for profile in gpu_profiles(policy, evidence.inventory)]
    return [spec.get("runtimeClassName") or policy.runtime_class for spec in specs] or [policy.runtime_class]


def runtime_class_missing(evidence: Evidence) -> Outcomes:
    for name in sorted(set(filter(None, _classes(evidence, evidence.policy)))):
        if name not in map(name_of, evidence.objects.every("RuntimeClass")):
            yield Finding(
                "error",
                f"runtimeclass/{name}",
                f"GPU pods name the runtime class {name}, which does not exist, so every one is rejected.",
                fixes.create_runtime_class(evidence.platform, name),
            )


def _uses_cdi(plugin: Json) -> bool:
    env = env_of(plugin)
    return "cdi" in env.get("DEVICE_LIST_STRATEGY", "") or env.get("CDI_ENABLED") == "true"


def _toolkit_sets_default(evidence: Evidence) -> bool:
    toolkits = [d for d in evidence.objects.seen("DaemonSet") if "nvidia-container-toolkit" in name_of(d)]
    return any(
        not any(
            name.endswith("SET_AS_DEFAULT") and value in ("false", "0") for name, value in env_of(d).items()
        )
        for d in toolkits
    )


def _extra_runtime(evidence: Evidence) -> str | None:
    """The class that the plugin itself needs in order to see GPUs, which pods then need too."""
    names = (spec_of(d).get("runtimeClassName") for d in plugins(evidence) if not _uses_cdi(d))
    return None if _toolkit_sets_default(evidence) else next(filter(None, names), None)


def runtime_class_needed(evidence: Evidence) -> Outcomes:
    if all(_classes(evidence, evidence.policy_or_default)):
        return
    k3s, name = evidence.platform.name == "k3s", _extra_runtime(evidence)
    arguments = [
        dig(node, "metadata", "annotations", "k3s.io/node-args") or ""
        for node in evidence.objects.every("Node")
        if evidence.inventory.nodes[name_of(node)].offers
    ]
    if arguments and all(re.search(r"default-runtime\W+nvidia", text) for text in arguments):
        return
    if not name and not (k3s and not plugins(evidence)):
        yield from evidence.objects.gaps("DaemonSet")
        return
    has_policy = isinstance(evidence.reading, Policy)
    cause = (
        f"The device plugin runs with the runtime class {name}"
        if name
        else "k3s has nvidia as an extra runtime"
    )
    ours = "GPU pods name none" if has_policy else "the policy was not read"
    other = ", or start k3s with `--default-runtime nvidia`" if k3s else ""
    yield Finding(
        "error" if k3s and name and has_policy else "warning",
        "policy",
        f"{cause}, and {ours}; unless that is the default runtime, pods without it start with no GPU.",
        f"Set `runtime_class: {name or 'nvidia'}` in the policy{other}; --smoke tests it.",
    )


def _obeys_the_variable(spec: Json, evidence: Evidence) -> bool:
    installed = plugins(evidence)
    if installed and all(env_of(d).get("DEVICE_LIST_STRATEGY") == "volume-mounts" for d in installed):
        return False
    if "nvidia" in (spec.get("runtimeClassName") or ""):
        return True
    if evidence.platform.name == "gke" and not evidence.platform.operator:
        return False
    return not (_extra_runtime(evidence) or any(map(_uses_cdi, installed)))


def _leaks(spec: Json, evidence: Evidence) -> list[str]:
    leaks = []
    for container in all_containers(spec):
        name = container.get("name")
        asks = any(is_gpu(resource) and n for resource, n in container_requests(container).items())
        setting = next((v for v in container.get("env") or () if v["name"] == VISIBLE), None)
        if dig(container, "securityContext", "privileged"):
            # An init container, such as zero-to-jupyterhub's firewall, has ended before any user's code runs.
            if container in spec["containers"]:
                leaks.append(f"{name} is privileged")
        elif setting and setting.get("value", "?") not in ("void", "none", ""):
            if asks or _obeys_the_variable(spec, evidence):
                leaks.append(f"{name} sets {VISIBLE}")
        elif not (setting or asks or dig(container, "resources", "claims")):
            cuda = _CUDA_IMAGE.search(str(container.get("image")))
            if cuda and _obeys_the_variable(spec, evidence):
                leaks.append(f"{name} runs a CUDA image with no GPU request")
    return leaks


def gpus_exposed(evidence: Evidence) -> Outcomes:
    yield from evidence.objects.gaps("Node", "Pod")
    inventory = evidence.inventory
    nvidia = {
        n for gpu, offers in inventory.offers.items() if vendor(gpu.resource) == "NVIDIA" for n in offers
    }
    system = {"kube-system", *map(namespace_of, plugins(evidence))} - {evidence.hub.namespace, "default"}
    for pod in evidence.objects.seen("Pod"):
        owners = {owner.get("kind") for owner in pod["metadata"].get("ownerReferences") or ()}
        # Node agents, the plugin among them, are meant to see the whole node.
        if owners & {"DaemonSet", "Node"} or namespace_of(pod) in system:
            continue
        has_ended = dig(pod, "status", "phase") in ("Succeeded", "Failed")
        if has_ended or dig(pod, "spec", "nodeName") not in nvidia:
            continue
        if leaks := _leaks(pod["spec"], evidence):
            yield Finding(
                "error" if (namespace_of(pod), name_of(pod)) in inventory.notebooks else "warning",
                subject_of(pod),
                f"It may see GPUs that it did not ask for: the container {listing(leaks)}.",
                f"Turn off privileged mode, and set {VISIBLE} to void in containers without a GPU and never "
                f"in others. To stop the variable for every pod, {fixes.close_the_leak(evidence.platform)}.",
            )
    if not isinstance(evidence.reading, Policy):
        yield NotChecked("The policy was not read, so its profiles' settings are unknown.")
    for profile in evidence.policy_or_default.profiles:
        if dig(base_spec(evidence.hub, profile)["containers"][0], "securityContext", "privileged"):
            message = "Its servers are privileged, so they see every GPU on their node."
            yield Finding("error", f"profile/{profile.slug}", message, "Turn `privileged` off.")
