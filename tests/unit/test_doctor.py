"""Every check, through the real command, on a dump that fails it and on one that passes."""

import base64
import json
from copy import deepcopy
from tempfile import NamedTemporaryFile

import pytest
import yaml
from click.testing import CliRunner

from gpuspawner.cli import main
from gpuspawner.diagnostics import evidence
from gpuspawner.diagnostics.findings import NotChecked
from gpuspawner.diagnostics.report import CHECKS
from gpuspawner.sandbox.dra import cards_slice, device_classes
from gpuspawner.sandbox.nodes import GPU_TAINT, T4, V100, gpu_node, node

GPU = "nvidia.com/gpu"
OPERATOR = {"nvidia.com/gpu.deploy.device-plugin": "true"}
K3S = {"node.kubernetes.io/instance-type": "k3s"}
KARPENTER = {"karpenter.sh/nodepool": "gpu", "karpenter.k8s.aws/instance-gpu-name": "t4"}
CRASHING = {"containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}


def thing(kind, name, namespace=None, labels=None, annotations=None, **rest):
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {"kind": kind, "metadata": metadata, **rest}


def plugin(env=(), **spec):
    container = {"name": "plugin", "env": [{"name": name, "value": value} for name, value in env]}
    spec = {"containers": [container], "tolerations": [{"key": GPU, "operator": "Exists"}], **spec}
    return thing("DaemonSet", "nvidia-device-plugin", "nvidia", spec={"template": {"spec": spec}})


def pod(name="work", on="a100", namespace="lab", status=None, **container):
    spec = {"nodeName": on, "containers": [{"name": "main", "image": "busybox", **container}]}
    return thing("Pod", name, namespace, spec=spec, status=status or {"phase": "Running"})


def notebook(release="hub", **container):
    made = pod("jupyter-ada", namespace="hub", resources={"limits": {GPU: "1"}}, **container)
    made["metadata"]["labels"] = {"component": "singleuser-server", "release": release}
    made["metadata"]["annotations"] = {"hub.jupyter.org/username": "ada"}
    return made


def hub(state=None, *volumes):
    mounts = {"policy": "/etc/gpuspawner", "state": "/srv/jupyterhub"}
    spec = {
        "containers": [{"volumeMounts": [{"name": n, "mountPath": path} for n, path in mounts.items()]}],
        "imagePullSecrets": [{"name": "registry"}],
        "volumes": [
            {"name": "secret", "secret": {"secretName": "hub"}},
            {"name": "policy", "configMap": {"name": "gpuspawner-policy"}},
            {"name": "state", **(state or {"persistentVolumeClaim": {"claimName": "hub-db-dir"}})},
            *volumes,
        ],
    }
    labels = {"component": "hub", "release": "hub"}
    return thing("Deployment", "hub", "hub", labels, spec={"template": {"spec": spec}})


def values(**content):
    return thing(
        "Secret", "hub", "hub", data={"values.yaml": base64.b64encode(yaml.dump(content).encode()).decode()}
    )


def kept(until):
    mark = {
        "hub": "hub",
        "user": "bob",
        "at": "2030-01-01T00:00:00Z",
        "until": until,
        "replaced": False,
        "spent": None,
        "hub_namespace": "hub",
    }
    return thing(
        "PersistentVolumeClaim", "claim-bob", "hub", annotations={"gpuspawner/kept": json.dumps(mark)}
    )


def ledger(url):
    return values(hub={"config": {"GPUSpawner": {"ledger_url": url}}})


def policy(**content):
    return thing("ConfigMap", "gpuspawner-policy", "hub", data={"policy.yaml": yaml.dump(content)})


def profile(gpu, **rest):
    return policy(profiles=[{"slug": "p", "gpu": gpu, **rest}])


def promising(cards=0, model="A100", **reserved):
    rule = {"name": "class", "groups": ["course"], "profile": "a100-40gb", "when": "Tue 10:00-12:00"}
    reservations = [rule | {"timezone": "UTC", "count": 1} | reserved] if reserved else []
    return policy(limits={"groups": {"vision": {"guaranteed": {model: cards}}}}, reservations=reservations)


def storage(default):
    return thing("StorageClass", "disk", annotations={"storageclass.kubernetes.io/is-default-class": default})


def slice_of(driver, on):
    return thing(
        "ResourceSlice", "s", spec={"driver": driver, "nodeName": on, "devices": [{"name": "gpu-0"}]}
    )


def exporter(for_dra):
    container = {"name": "exporter", "env": [{"name": "KUBERNETES_ENABLE_DRA", "value": for_dra}]}
    return thing("DaemonSet", "dcgm-exporter", spec={"template": {"spec": {"containers": [container]}}})


def pool(name="cpu", gpu=None, taints=()):
    key = "karpenter.k8s.aws/instance-gpu-name"
    rule = (
        {"key": key, "operator": "In", "values": [gpu]} if gpu else {"key": key, "operator": "DoesNotExist"}
    )
    return thing(
        "NodePool", name, spec={"template": {"spec": {"requirements": [rule], "taints": list(taints)}}}
    )


def allocatable(units):
    made = gpu_node("a100")
    made["status"]["allocatable"][GPU] = str(units)
    return made


def bare(labels):
    return node("a100", labels={"nvidia.com/gpu.present": "true", **labels})


HEALTHY = [
    gpu_node("a100", taints=[GPU_TAINT]),
    node("cpu"),
    plugin(),
    pod(),
    hub(),
    values(),
    policy(),
    storage("true"),
    pool(),
    slice_of("compute-domain.nvidia.com", "cpu"),
    thing("RuntimeClass", "nvidia"),
    thing("PersistentVolumeClaim", "hub-db-dir", "hub"),
]


def cluster(*changes):
    """The healthy cluster, with objects added or replaced."""
    return deepcopy(list({(m["kind"], m["metadata"]["name"]): m for m in [*HEALTHY, *changes]}.values()))


def run(manifests, *options):
    text = manifests if isinstance(manifests, str) else json.dumps({"kind": "List", "items": manifests})
    with NamedTemporaryFile("w") as file:
        file.write(text)
        file.flush()
        return CliRunner().invoke(main, ["doctor", "--from", file.name, *options], catch_exceptions=False)


def report(manifests):
    result = run(manifests, "--json")
    found = json.loads(result.stdout)
    assert result.exit_code == (0 if found["ok"] else 1)
    return found


def text_of(found, check):
    return " ".join(f"{f['message']} {f['fix']}" for f in found["findings"] if f["check"] == check)


CUDA_13 = profile({}, images=[{"name": "torch", "cuda": "13.0"}])
ALL = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
VOID = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
EXISTING = {"name": "existing-secret", "secret": {"secretName": "mine"}}
MINE = thing("Secret", "mine", "hub", data=ledger("postgresql://db/leases")["data"])
USER_NODES = values(scheduling={"userPods": {"nodeAffinity": {"matchNodePurpose": "require"}}})
OTHER_TAINT = {"key": "team", "effect": "NoSchedule"}

# The check, its severity, words that it says, a cluster that fails it, and a near one that passes.
CASES = [
    ("no-gpus", "error", "No node offers", [node("a100")], [node("a100"), pool("gpu", "t4")]),
    ("gpu-resource-missing", "error", "has not registered", [bare({})], []),
    ("gpu-resource-missing", "warning", "does not count", [node("cpu", resources={"volcano.sh/vgpu-number": 10})], []),
    ("gpu-resource-missing", "error", "None of its 4", [allocatable(0)], [allocatable(4)]),
    ("gpu-resource-missing", "error", "NVIDIA card", [node("cpu", labels={"feature.node.kubernetes.io/pci-10de.present": "true"})], []),
    ("gpu-resource-missing", "error", "leaves it out", [bare({}), plugin(nodeSelector={"gpu": "yes"})], []),
    ("gpu-resource-missing", "error", "kubectl logs", [bare({}), pod("nvidia-device-plugin-x", status=CRASHING)], []),
    ("node-never-leaves", "error", "keeps billing", [bare(KARPENTER)], [bare({**KARPENTER, "karpenter.sh/initialized": "true"})]),
    ("plugin-misses-taint", "error", "taint sku", [node("a100", labels={"kubernetes.azure.com/accelerator": "nvidia"}, taints=[{"key": "sku", "value": "gpu", "effect": "NoSchedule"}])], []),
    ("plugin-misses-taint", "warning", "after a restart", [plugin(tolerations=[])], [plugin(tolerations=[{"operator": "Exists"}])]),
    ("plugin-misses-taint", "warning", "new nodes", [pool("gpu", "t4", [OTHER_TAINT])], [pool(taints=[OTHER_TAINT])]),
    ("plugin-on-cpu-nodes", "error", "crashes on cpu", [pod("nvidia-device-plugin-x", "cpu", status=CRASHING)], [pod("nvidia-device-plugin-x", "cpu"), pod("other", "cpu", status=CRASHING)]),
    ("gpus-unhealthy", "error", "1 of 4", [allocatable(3)], [allocatable(4)]),
    ("gpus-unhealthy", "error", "MIG layout", [gpu_node("a100", labels={"nvidia.com/mig.config.state": "failed"})], []),
    ("feature-labels-missing", "warning", "gfd.enabled", [node("a100", resources={GPU: 1})], [node("a100", resources={GPU: 1}, labels={"cloud.google.com/gke-accelerator": "nvidia-l4"})]),
    ("dra-only", "error", "only for NVIDIA's", [bare({}), slice_of("gpu.amd.com", "a100")], [bare({}), cards_slice("a100", T4, 1), *device_classes()]),
    ("dra-only", "warning", "KUBERNETES_ENABLE_DRA", [bare({}), cards_slice("a100", T4, 1), exporter("false")], [bare({}), cards_slice("a100", T4, 1), exporter("true"), *device_classes()]),
    ("dra-only", "warning", "the same card", [cards_slice("a100", T4, 1)], [slice_of("compute-domain.nvidia.com", "a100")]),
    ("dra-only", "error", "does not exist", [bare({}), cards_slice("a100", T4, 1), device_classes()[1]], [bare({}), cards_slice("a100", T4, 1), device_classes()[0]]),
    ("runtime-class-missing", "error", "does not exist", [policy(runtime_class="nvida")], [policy(runtime_class="nvidia")]),
    ("runtime-class-needed", "error", "runtime_class: nvidia", [node("cpu", labels=K3S), plugin(runtimeClassName="nvidia")], [node("cpu", labels=K3S), plugin(runtimeClassName="nvidia"), policy(runtime_class="nvidia")]),
    ("runtime-class-needed", "warning", "no GPU", [plugin(runtimeClassName="nvidia")], [plugin([("DEVICE_LIST_STRATEGY", "cdi-cri")], runtimeClassName="nvidia")]),
    ("policy-mistakes", "error", "configmap/gpuspawner-policy:1", [policy(limit={})], []),
    ("image-too-new", "error", "needs driver 580", [CUDA_13], [CUDA_13, gpu_node("a100", driver="580.65.06")]),
    ("image-too-new", "warning", "compute capability 7.5", [CUDA_13, gpu_node("a100", driver="580.65.06"), gpu_node("old", V100, driver="580.65.06")], [gpu_node("old", V100)]),
    ("image-too-new", "error", "needs driver 450", [gpu_node("a100", driver="440.33.01")], [gpu_node("a100", driver="470.57.02")]),
    ("profile-unservable", "error", "no T4", [profile({"model": "T4"})], [profile({"model": "T4"}), pool("gpu", "t4")]),
    ("profile-unservable", "warning", "Remove 8", [profile({"counts": [1, 8]})], [profile({"counts": [1, 4]}), pod(resources={"limits": {GPU: "4"}})]),
    ("profile-unservable", "error", "gpu_taints", [gpu_node("a100", taints=[OTHER_TAINT])], [gpu_node("a100", taints=[OTHER_TAINT]), values(singleuser={"extraTolerations": [{"key": "team"}]})]),
    ("profile-unservable", "error", "may use", [USER_NODES], [USER_NODES, gpu_node("a100", labels={"hub.jupyter.org/node-purpose": "user"})]),
    ("profile-unusable", "error", "Nobody may use", [profile({}, groups=[])], [profile({}, groups=["vision"])]),
    ("profile-unusable", "error", "above every limit", [profile({"counts": [2]})], [profile({"counts": [1, 2]})]),
    ("pool-never-scales", "warning", "never starts a node", [pool("gpu", "t4"), profile({"model": "T4", "sharing": "time-slicing"}), gpu_node("t4", T4, 1, replicas=4)], [pool("gpu", "t4"), profile({"model": "T4"})]),
    ("commitment-uncovered", "error", "guaranteed 5 A100 GPUs, but the working nodes are 1 short", [promising(5)], [promising(4), pod(resources={"limits": {GPU: "4"}})]),
    ("commitment-uncovered", "error", "1 short of all", [promising(3, count=2)], [promising(2, count=2)]),
    ("commitment-uncovered", "error", "no node or pool has that model. Add such nodes, or guarantee A100", [promising(1, "T4")], [promising(1, "T4"), pool("gpu", "t4")]),
    ("commitment-uncovered", "error", "cordoned or tainted", [promising(1), gpu_node("a100", taints=[OTHER_TAINT])], [promising(1), gpu_node("a100", taints=[OTHER_TAINT]), values(singleuser={"extraTolerations": [{"key": "team"}]})]),
    ("commitment-unusable", "warning", "Did you mean a100-40gb?", [promising(profile="a100-40g")], [promising(count=1)]),
    ("commitment-unusable", "warning", "2020-01-01 has passed", [promising(until="2020-01-01")], [promising(until="2199-01-01")]),
    ("gpus-exposed", "error", "is privileged", [notebook(securityContext={"privileged": True})], [notebook()]),
    ("gpus-exposed", "error", "sets NVIDIA_VISIBLE_DEVICES", [notebook(env=ALL)], [pod(on="cpu", env=ALL)]),
    ("gpus-exposed", "warning", "CUDA image", [pod(image="nvidia/cuda:12")], [pod(image="nvidia/cuda:12", env=VOID)]),
    ("gpus-exposed", "warning", "volume-mounts", [pod(env=ALL)], [pod(env=ALL), plugin([("DEVICE_LIST_STRATEGY", "volume-mounts")])]),
    ("gpus-exposed", "error", "Its servers", [profile({}, kubespawner_override={"privileged": True})], [profile({})]),
    ("orphans", "warning", "kubectl delete pod jupyter-ada", [notebook(release="gone")], []),
    ("ownerless-claims", "warning", "volumes adopt claim-ada", [thing("PersistentVolumeClaim", "claim-ada", "hub")], [thing("PersistentVolumeClaim", "datasets", "hub")]),
    ("ownerless-claims", "warning", "claim-bob", [kept(until=None)], [kept(until="2030-01-31T00:00:00Z")]),
    ("no-default-storage-class", "error", "no default", [storage("false")], [storage("false"), values(singleuser={"storage": {"dynamic": {"storageClass": "disk"}}})]),
    ("no-default-storage-class", "error", "does not exist", [values(singleuser={"storage": {"dynamic": {"storageClass": "ssd"}}})], []),
    ("ledger-not-kept", "error", "no persistent volume", [hub({"emptyDir": {}})], [hub({"emptyDir": {}}), ledger("postgresql://db/leases")]),
    ("ledger-not-kept", "error", "/srv/jupyterhub2/x.db", [ledger("sqlite:////srv/jupyterhub2/x.db")], [ledger("sqlite:////srv/jupyterhub/x.db")]),
    ("ledger-not-kept", "warning", "Unless ledger_url", [hub({"emptyDir": {}}, EXISTING)], [hub({"emptyDir": {}}, EXISTING), ledger("sqlite://"), MINE]),
    ("ledger-not-kept", "error", "/srv/jupyterhub/gpuspawner.sqlite", [hub({"emptyDir": {}}), values(hub={"db": {"type": "sqlite-memory", "url": "mysql://unused"}})], [hub({"emptyDir": {}}), values(hub={"db": {"type": "mysql", "url": "mysql+pymysql://db/hub"}})]),
    ("ledger-not-kept", "error", "/tmp/gpuspawner.sqlite", [values(hub={"db": {"type": "other", "url": "sqlite:////tmp/hub.db"}})], [hub({"emptyDir": {}}), values(hub={"config": {"JupyterHub": {"db_url": "postgresql://db/hub"}}})]),
    ("ledger-not-kept", "error", "in memory", [ledger("sqlite://")], []),
]  # fmt: skip


@pytest.mark.parametrize(
    ("check", "severity", "words", "failing", "passing"), CASES, ids=[f"{c[0]}: {c[2]}" for c in CASES]
)
def test_a_check_fails_one_cluster_and_passes_another(check, severity, words, failing, passing):
    found = report(cluster(*failing))
    assert {f["severity"] for f in found["findings"] if f["check"] == check} == {severity}
    assert words in text_of(found, check)
    assert severity == "warning" or not found["ok"]
    assert check in report(cluster(*passing))["passed"]


@pytest.mark.parametrize(("delivers", "severity"), [(True, "error"), (False, "warning")])
def test_a_hub_that_may_not_make_secrets_is_told_that_it_cannot_store_reservations(delivers, severity):
    values = {"hub": {"config": {"GPUSpawner": {"deliver_client": delivers}}}}
    unread, denied = NotChecked(), [evidence.Right("create", "secrets")]
    hub = evidence.Hub("hub", unread, values, "hub")
    given = evidence.Evidence(evidence.Objects(), None, hub, unread, None, unread, denied)

    (finding,) = CHECKS["hub-rights"](given)

    assert finding.severity == severity and "reservations" in finding.message
    assert ("the gpuspawner command" in finding.message) == delivers


def test_only_the_check_of_rights_needs_a_live_cluster():
    assert CHECKS.keys() - {case[0] for case in CASES} == {"hub-rights", "keeper-silent"}
    found = report(HEALTHY)
    assert (found["ok"], found["findings"], found["namespace"]) == (True, [], "hub")
    assert [gap["check"] for gap in found["not_checked"]] == ["hub-rights", "keeper-silent"]


@pytest.mark.parametrize(
    ("labels", "platform", "alone", "with_operator"),
    [
        ({"node-role.kubernetes.io/control-plane": ""}, "kubeadm", "nvidia-ctk", "GPU Operator"),
        ({"minikube.k8s.io/name": "m", "node-role.kubernetes.io/control-plane": ""}, "minikube", "minikube addons", "driver.enabled"),
        ({"microk8s.io/cluster": "true"}, "microk8s", "microk8s enable nvidia", "gpu-operator-resources"),
        ({"juju-application": "kubernetes-worker"}, "charmed", "juju deploy", "juju status"),
        (K3S, "k3s", "restart k3s", "/run/k3s/"),
        ({"cloud.google.com/gke-nodepool": "p"}, "gke", "gpu-driver-version", "ResourceQuota"),
        ({"eks.amazonaws.com/nodegroup": "g"}, "eks", "EKS AMI", "toolkit.enabled"),
        ({"eks.amazonaws.com/compute-type": "auto"}, "eks", "Auto Mode", "Auto Mode"),
        ({"kubernetes.azure.com/cluster": "c"}, "aks", "sku=gpu", "--gpu-driver none"),
        ({}, None, "nvidia-ctk", "GPU Operator"),
    ],
)  # fmt: skip
def test_a_fix_is_worded_for_the_platform(labels, platform, alone, with_operator):
    for extra, words in (({}, alone), (OPERATOR, with_operator)):
        found = report([bare({**labels, **extra})])
        assert (found["platform"], found["gpu_operator"]) == (platform, bool(extra))
        assert words in text_of(found, "gpu-resource-missing")


def test_what_a_dump_lacks_is_not_checked_and_never_passed():
    found = report([gpu_node("a100")])
    assert set(found["passed"]) == {
        "no-gpus",
        "gpu-resource-missing",
        "node-never-leaves",
        "gpus-unhealthy",
        "feature-labels-missing",
    }
    assert {gap["check"] for gap in found["not_checked"]} == CHECKS.keys() - set(found["passed"])


def test_a_dra_node_is_not_also_blamed_on_the_plugin():
    found = report([bare(OPERATOR), slice_of("gpu.nvidia.com", "a100")])
    assert [finding["check"] for finding in found["findings"]] == ["dra-only"]


def test_a_policy_file_wins_over_the_clusters(tmp_path):
    (tmp_path / "p.yaml").write_text("profiles: [{slug: big, gpu: {model: H100}}]")
    result = run(HEALTHY, "--policy", str(tmp_path / "p.yaml"))
    assert result.exit_code == 1
    assert "ERROR profile/big [profile-unservable]" in result.stdout


def test_no_secret_and_no_terminal_code_is_printed():
    loud = node("x\x1b[2J", labels={"nvidia.com/gpu.present": "true"})
    output = run(cluster(loud, ledger("postgresql://hub:hunter2@db/leases"))).output
    assert "node/x?[2J" in output
    assert "hunter2" not in output


@pytest.mark.parametrize(
    ("dump", "options", "words"),
    [
        ("{", [], "not valid JSON"),
        ("", [], "has no nodes"),
        ([thing("Node", "n", status=[1])], [], "damaged"),
        (cluster(thing("DaemonSet", "nvidia-device-plugin", spec=3)), [], "damaged"),
        (HEALTHY, ["--smoke"], "needs a live cluster"),
        (HEALTHY, ["--new-nodes"], "add --smoke"),
        (HEALTHY, ["--namespace", "../x"], "not a Kubernetes name"),
    ],
)
def test_bad_input_gets_one_clear_error(dump, options, words):
    result = run(dump, *options)
    assert result.exit_code != 0
    assert words in result.stderr
