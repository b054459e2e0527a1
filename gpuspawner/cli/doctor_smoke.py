"""Run gpu-check in one pod for each GPU type, and remove the pods whatever happens."""

import secrets
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import click
import urllib3
from kubernetes.client import ApiException, CustomObjectsApi

from gpuspawner_client.tables import printable

from ..diagnostics import scale_up, smoke
from ..diagnostics.evidence import Evidence, dig, name_of, namespace_of
from ..diagnostics.findings import Finding, NotChecked
from ..diagnostics.notebooks import without_limits
from ..messages.reasons import fact
from ..model.policy.schema import Policy
from ..scheduler.admission.pools import destination
from ..scheduler.allocations import Allocation
from ..scheduler.snapshot import Snapshot
from .doctor_payload import check_command
from .kube import call, message_of

# Only starting a node and downloading an image may take the whole timeout.
_PATIENCE = 90
_REMOVAL = 30

Outcome = Finding | NotChecked | str


def run_smoke(core: Any, evidence: Evidence, timeout: int, new_nodes: bool) -> list[Outcome]:
    outcomes: list[Outcome] = []
    trials: list[smoke.Trial] = []
    snapshot = Snapshot(without_limits(evidence.policy_or_default), evidence.inventory)
    for gpu in smoke.gpu_types(evidence):
        name = f"gpuspawner-smoke-{secrets.token_hex(5)}"
        try:
            trial = smoke.plan(gpu, evidence, snapshot, name, check_command(), timeout + _REMOVAL, new_nodes)
            trials.append(trial)
            where = destination(trial.request, trial.assignment, snapshot)
            snapshot.add(replace(Allocation.of(trial.request, trial.assignment), node=where))
        except NotChecked as gap:
            outcomes.append(gap)
    if not trials:
        fix = "Run it again when an NVIDIA GPU is free or with --new-nodes, with the right to list nodes."
        return [*outcomes, Finding("error", "cluster", "No GPU could be tested.", fix)]
    if not isinstance(evidence.reading, Policy):
        outcomes.append("The smoke pods follow the default policy, as the hub's was not read.")
    if isinstance(evidence.hub.values, NotChecked):
        outcomes.append(
            "The smoke pods lack the hub's own image and tolerations, as its values were not read."
        )
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, number, signal.signal(number, lambda n, _: sys.exit(128 + n)))
        stack.callback(_remove, core, trials, outcomes)
        started = []
        for trial in trials:
            click.echo(printable(f"Testing {trial.type.name} in the pod {name_of(trial.pod)}..."), err=True)
            try:
                _create(core, trial)
                started.append(trial)
            except ApiException as error:
                fix = (
                    "Check --namespace, your right to create pods there, and its quotas and admission rules."
                )
                outcomes.append(trial.failure(f"the pod was refused ({message_of(error)}).", fix))
        outcomes += _verdicts(core, started, evidence, timeout)
    return outcomes


def _create(core: Any, trial: smoke.Trial) -> None:
    """Create the pod and then its claim's template, which the pod owns and so takes with it."""
    namespace = namespace_of(trial.pod)
    made = call(core.create_namespaced_pod, namespace, trial.pod)["metadata"]
    if trial.template:
        owner = {"apiVersion": "v1", "kind": "Pod", "name": made["name"], "uid": made["uid"]}
        template = trial.template | {"metadata": trial.template["metadata"] | {"ownerReferences": [owner]}}
        create = CustomObjectsApi(core.api_client).create_namespaced_custom_object
        call(create, "resource.k8s.io", "v1", namespace, "resourceclaimtemplates", template)


def _verdicts(core: Any, trials: list[smoke.Trial], evidence: Evidence, timeout: int) -> Iterator[Outcome]:
    start = time.monotonic()
    entered: dict[tuple[str, str], float] = {}
    while trials:
        time.sleep(0.5)
        for trial in list(trials):
            name, now = name_of(trial.pod), time.monotonic()
            try:
                pod = call(core.read_namespaced_pod, name, namespace_of(trial.pod))
            except ApiException as error:
                answer: Outcome | None = trial.failure(
                    f"the pod was lost ({message_of(error)}).", "Try again."
                )
            else:
                answer = smoke.verdict(trial, pod, evidence)
                stage = dig(pod, "status", "phase") if dig(pod, "spec", "nodeName") else "Unscheduled"
                if stage == "Unscheduled" and trial.assignment.pool:
                    answer, stage = answer or _turned_down(core, trial, evidence), "Pending"
                waited = now - entered.setdefault((name, stage), now)
                if answer is None and (now - start > timeout or (stage != "Pending" and waited > _PATIENCE)):
                    answer = smoke.overdue(trial, pod, min(timeout, now - start))
            if answer is not None:
                trials.remove(trial)
                yield answer


def _turned_down(core: Any, trial: smoke.Trial, evidence: Evidence) -> Finding | None:
    assert trial.assignment.pool
    about = f"involvedObject.name={name_of(trial.pod)}"
    try:
        events = call(core.list_namespaced_event, namespace_of(trial.pod), field_selector=about)["items"]
    except ApiException:
        return None  # the timeout still holds
    refusal = scale_up.verdict(trial.assignment.pool, evidence.inventory, events)
    fix = "Read the autoscaler's log, and check the pool's limits and the cloud's quota."
    return trial.failure(f"no node came. {fact(refusal)}", fix) if refusal else None


def _remove(core: Any, trials: list[smoke.Trial], outcomes: list[Outcome]) -> None:
    """Delete every trial's pod, even one whose creation failed, as only the reply may have been lost."""
    left = [trial.pod for trial in trials]
    deadline = time.monotonic() + _REMOVAL
    while left and time.monotonic() < deadline:
        for pod in list(left):
            try:
                call(core.delete_namespaced_pod, name_of(pod), namespace_of(pod))
            except ApiException as error:
                if error.status == 404 or (error.status == 403 and not _exists(core, pod)):
                    left.remove(pod)
            except urllib3.exceptions.HTTPError:
                continue  # the cluster may be back before the deadline
        time.sleep(0.2)
    for pod in left:
        fix = f"Run `kubectl delete pod {name_of(pod)} --namespace {namespace_of(pod)}`."
        click.echo(f"A smoke pod may remain. {fix}", err=True)  # an interrupted run prints no report
        outcomes.append(
            Finding("error", f"pod/{namespace_of(pod)}/{name_of(pod)}", "It was not removed.", fix)
        )


def _exists(core: Any, pod: dict[str, Any]) -> bool:
    try:
        return bool(call(core.read_namespaced_pod, name_of(pod), namespace_of(pod)))
    except ApiException:
        return False
