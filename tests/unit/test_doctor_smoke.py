"""The smoke pod, the command in it, and how its end is read."""

import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from gpuspawner.cli.doctor_payload import check_command
from gpuspawner.diagnostics import hubs, smoke
from gpuspawner.diagnostics.evidence import Evidence, Objects, Right
from gpuspawner.diagnostics.findings import NotChecked
from gpuspawner.diagnostics.installation import needed_rights
from gpuspawner.diagnostics.notebooks import without_limits
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.cluster.objects import read_pod
from gpuspawner.sandbox.dra import cards_slice
from gpuspawner.sandbox.nodes import T4, node
from gpuspawner.scheduler.snapshot import Snapshot

from .test_doctor import GPU, cluster, pod, policy, values


def planned(*changes):
    manifests = cluster(*changes)
    objects, inventory = Objects.of(manifests), Inventory.of(manifests)
    hub = hubs.find_hub(objects, "hub", None, "5.5.0")
    evidence = Evidence(objects, inventory, hub, hubs.find_policy(objects, hub), datetime.now(UTC), [], [])
    (gpu,) = inventory.offers
    return smoke.plan(
        gpu, evidence, Snapshot(without_limits(evidence.policy_or_default), inventory), "smoke", ["check"], 60
    ), evidence


def test_the_pod_is_a_notebooks_but_nobodys():
    images = [{"name": "too-new", "cuda": "13.0"}, {"name": "torch", "cuda": "12.4"}]
    mine = {"slug": "p", "gpu": {"counts": [2]}, "groups": ["vision"], "memory": "3Gi", "images": images}
    user = {"extraTolerations": [{"key": "team"}], "image": {"pullSecrets": ["lab"]}, "uid": 1000}
    trial, _ = planned(policy(runtime_class="nvidia", profiles=[mine]), values(singleuser=user))
    spec, (container,) = trial.pod["spec"], trial.pod["spec"]["containers"]

    assert (spec["runtimeClassName"], container["image"]) == ("nvidia", "torch")
    assert container["resources"]["limits"] == {GPU: "1", "memory": "3072Mi"}
    assert {"team", GPU} <= {toleration["key"] for toleration in spec["tolerations"]}
    assert spec["imagePullSecrets"] == [{"name": "registry"}, {"name": "lab"}]
    assert "NVIDIA-A100-SXM4-40GB" in json.dumps(spec["affinity"])
    assert read_pod({**trial.pod, "spec": {**spec, "nodeName": "a100"}}).notebook is None


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (pod(resources={"limits": {GPU: "4"}}), "in use"),
        (node("a100", resources={"amd.com/gpu": 1}), "only NVIDIA"),
    ],
)
def test_a_type_that_cannot_be_tested_is_skipped(change, words):
    with pytest.raises(NotChecked, match=words):
        planned(change)


def ended(code, message):
    text = message if isinstance(message, str) else json.dumps(message)
    return {"containerStatuses": [{"state": {"terminated": {"exitCode": code, "message": text}}}]}


def judged(status):
    trial, evidence = planned()
    return smoke.verdict(trial, {"spec": {"nodeName": "a100"}, "status": status}, evidence)


def test_only_a_verified_gpu_passes():
    assert (
        judged(ended(0, {"ok": True, "gpus": ["A100"], "problems": {}}))
        == "A100 40 GB computed correctly on a100."
    )
    assert judged({"phase": "Running"}) is None


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (ended(0, ""), "no result"),
        (ended(127, "python3: not found"), "python3: not found"),
        (ended(0, {"ok": True, "gpus": [], "problems": {}}), "failed"),
        (ended(0, {"ok": True, "gpus": ["A100"] * 4, "problems": {}}), "saw 4"),
        (ended(1, {"ok": False, "gpus": ["A100"], "problems": {"sum": "Wrong sum."}}), "Wrong sum."),
        ({"phase": "Failed", "reason": "UnexpectedAdmissionError"}, "UnexpectedAdmissionError"),
        ({"containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull"}}}]}, "ErrImagePull"),
    ],
)
def test_any_other_end_fails(status, words):
    finding = judged(status)
    assert (finding.severity, words in finding.message) == ("error", True)


def test_the_command_needs_only_the_standard_library(tmp_path):
    _, *arguments = check_command(str(tmp_path / "result"))
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-I", "-S", *arguments], env=hidden, capture_output=True, text=True
    )

    assert (done.returncode, done.stderr) == (1, "")
    assert "gpu-check failed" in judged(ended(1, (tmp_path / "result").read_text())).message
    assert "$" not in "".join(arguments[:-1])


def test_every_right_that_the_chart_grants_is_checked():
    granted = yaml.safe_load((Path(__file__).parents[2] / "charts/gpuspawner/files/rights.yaml").read_text())
    rights = {
        Right(verb, resource, rule["apiGroups"][0], scope not in ("namespace", "jobs"))
        for scope, rules in granted.items()
        for rule in rules
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    assert rights <= set(needed_rights(Objects.of([*cluster(), cards_slice("a100", T4, 1)])))
