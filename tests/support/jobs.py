"""Submit jobs, and decide when they end."""

import re

from .manifests import claims_of
from .waiting import wait_for

RWX = 'c.KubeSpawner.storage_access_modes = ["ReadWriteMany"]\n'
# Notes each start in the home, and runs until a file of its name appears there.
HELD = [
    "sh",
    "-c",
    "echo $GPUSPAWNER_JOB | tee -a ~/runs; until [ -e ~/$GPUSPAWNER_JOB ]; do sleep 0.1; done",
]


def post(hub, user, command=HELD, **fields):
    hub.add_user(user)
    return hub.api("POST", "gpu/jobs", params={"user": user}, json={"command": command, **fields})


def submit(hub, user, command=HELD, **fields):
    response = post(hub, user, command, **fields)
    assert response.status_code == 201, response.text
    return response.json()["id"]


def job(hub, job_id):
    response = hub.api("GET", f"gpu/jobs/{job_id}")
    return response.json() if response.ok else {}


def jobs(hub, token=None):
    return hub.api("GET", "gpu/jobs", token).json()["jobs"]


def until(hub, job_id, *states):
    def reached():
        found = job(hub, job_id)
        assert not found.get("cause") or found["state"] in states, found
        return found if found.get("state") in states else None

    return wait_for(reached, what=f"the job to be {' or '.join(states)}")


def ended(hub, job_id):
    return until(hub, job_id, "succeeded", "failed", "cancelled")


def without_usage(log):
    """Whether a log ends with its GPU use depends on how long its job took."""
    return re.sub(r"gpuspawner: Mean GPU use .*\n\Z", "", log)


def printed(hub, job_id, **params):
    return without_usage(hub.api("GET", f"gpu/jobs/{job_id}/log", params=params).text)


def job_pod(hub, job_id):
    return next((p for p in job_pods(hub) if p["metadata"]["labels"]["gpuspawner/job"] == job_id), None)


def home(hub, cluster, user):
    claims = claims_of(hub).values()
    (claim,) = (c for c in claims if c["metadata"]["annotations"].get("gpuspawner/user") == user)
    return cluster.folder_of(claim)


def runs(hub, cluster, user):
    file = home(hub, cluster, user) / "runs"
    return file.read_text().split() if file.exists() else []


def has_begun(hub, cluster, job_id):
    user = until(hub, job_id, "running")["user"]
    wait_for(lambda: job_id in runs(hub, cluster, user), what="the job's command to begin")


def finish(hub, cluster, job_id):
    """Let a HELD job end."""
    (home(hub, cluster, until(hub, job_id, "running")["user"]) / job_id).touch()
    return until(hub, job_id, "succeeded")


def cancel_all(hub):
    for found in sorted(jobs(hub), key=lambda found: found["state"] != "waiting"):
        if not found["cause"]:
            assert hub.api("DELETE", f"gpu/jobs/{found['id']}").ok
    wait_for(lambda: not any(p["status"]["phase"] in ("Pending", "Running") for p in job_pods(hub)))


def clearing_jobs(shared_hub):
    """A fixture: the module's `shared_hub`, on which a test leaves no job under way and no error."""
    yield shared_hub
    cancel_all(shared_hub)
    assert "Traceback" not in shared_hub.log()


def job_pods(hub):
    return [pod for pod in hub.pods() if "gpuspawner/job" in pod["metadata"].get("labels", ())]
