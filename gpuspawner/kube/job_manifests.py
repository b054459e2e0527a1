"""Turn the pod that a notebook would get into a job's. Its labels, volumes and security stay as they are."""

import json
import math
import secrets
from collections.abc import Mapping

from ..model.annotations import ATTEMPT, JOB, KUBESPAWNER_SERVER, SIGNAL_BEFORE, job_name
from ..model.jobs.records import JobRecord
from ..model.scheduling import Json

EXEC_KEY = "GPUSPAWNER_EXEC_KEY"  # what pods/exec inherits, and the job's exec server asks for
_FOR_SERVERS = ("command", "ports", "livenessProbe", "readinessProbe", "startupProbe")
_FOR_SUBMISSIONS = (
    "sitecustomize.py",
    *(f"_gpuspawner_{x}.py" for x in ("commands", "snapshot", "submission")),
)
_KEPT_VARIABLES = ("JUPYTERHUB_USER",)


def as_job_pod(pod: Json, job: JobRecord, time_limit: float | None, scripts: Mapping[str, str]) -> None:
    """`scripts` are the files of hub/jobs/scripts, by name."""
    metadata, spec, name = pod["metadata"], pod["spec"], job_name(job.id)
    metadata["name"] = name
    # Under its server's name, it would get a share of the traffic to that server's Service.
    metadata.setdefault("labels", {}).update({JOB: job.id, KUBESPAWNER_SERVER: name})
    metadata.setdefault("annotations", {}).update({KUBESPAWNER_SERVER: name, ATTEMPT: str(job.attempt)})
    main, *others = spec["containers"]
    spec |= {"containers": [main], "restartPolicy": "Never"}
    # As sidecars they end with the command, and so do not keep the GPU.
    spec["initContainers"] = [
        *spec.get("initContainers", ()),
        *({**c, "restartPolicy": "Always"} for c in others),
    ]
    if time_limit:
        # On the pod, not the Job, whose deadline would delete the pod together with its log.
        spec["activeDeadlineSeconds"] = math.ceil(time_limit)
    if time_limit and job.signal_before:
        # At the deadline the kubelet sends SIGTERM and then allows the grace, whether or not the hub is up.
        before = min(math.ceil(job.signal_before), spec["activeDeadlineSeconds"] - 1)
        spec["activeDeadlineSeconds"] -= before
        spec["terminationGracePeriodSeconds"], metadata["annotations"][SIGNAL_BEFORE] = before, str(before)
    for key in _FOR_SERVERS:
        main.pop(key, None)
    main["env"] = [
        *(
            v
            for v in main.get("env", ())
            if v["name"] in _KEPT_VARIABLES or not v["name"].startswith(("JUPYTERHUB_", "JPY_"))
        ),
        {"name": "GPUSPAWNER_JOB", "value": job.id},
        {"name": "GPUSPAWNER_ATTEMPT", "value": str(job.attempt)},
        {"name": EXEC_KEY, "value": secrets.token_hex(16)},
        {"name": "JUPYTER_DOCKER_STACKS_QUIET", "value": "1"},
    ]
    plan = {"log": job.log, "cwd": job.cwd, "env": job.env, "attempt": job.attempt}
    plan |= {"exec_server": scripts["exec_server.py"], "is_interactive": job.interactive}
    command, runner = job.command, scripts["meeting.py"] * (job.nodes > 1) + scripts["runner.py"]
    if job.retries:
        plan |= {"series": round(1000 * (job.queued_at or job.submitted)), "nodes": job.nodes}
    if job.source and job.source.id:
        plan |= {"submission": job.source.id, "modules": {name: scripts[name] for name in _FOR_SUBMISSIONS}}
    if job.notebook_copy:
        plan["python"], command = scripts["executor.py"], [command[0], job.notebook_copy]
    # As `args`, so that the image's entrypoint still sets up the user. A kubelet would expand $(NAME).
    main["args"] = [word.replace("$", "$$") for word in ["python3", "-c", runner, json.dumps(plan), *command]]


def job_manifest(pod: Json, record_uid: str, nodes: int = 1) -> Json:
    metadata = {key: pod["metadata"][key] for key in ("labels", "annotations")}
    name = pod["metadata"]["name"]
    record = {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": record_uid}
    indexed = {"completionMode": "Indexed", "completions": nodes, "parallelism": nodes} if nodes > 1 else {}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": {JOB: metadata["labels"][JOB]}, "ownerReferences": [record]},
        # With no retries, the Job controller makes no replacement for a pod that is deleted either.
        "spec": {"backoffLimit": 0, **indexed, "template": {"metadata": metadata, "spec": pod["spec"]}},
    }
