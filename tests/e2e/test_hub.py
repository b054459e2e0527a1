"""Real servers on a hub that runs as a pod, under the chart's rights, with its network policies enforced.

One hub serves all the tests, and the last of them removes it.
"""

import re
import secrets
from base64 import b64decode
from contextlib import closing
from copy import deepcopy
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect, sync_playwright

from gpuspawner.diagnostics.smoke import LABEL
from tests.e2e import charts
from tests.e2e.harness import HarnessError
from tests.e2e.harness.daemons import API_ADDRESS, KUBECONFIG
from tests.e2e.harness.images import Images
from tests.e2e.harness.namespace import Namespace, probe_command
from tests.e2e.hubs import PREFIX, ExistingHub, NewHub
from tests.e2e.kept_work import EXIT, VERSIONS, in_terminal, keep_work
from tests.e2e.main_job import run_main_job
from tests.support import wait_for
from tests.support.chromium import launch
from tests.support.doctor import doctor
from tests.support.jobs import ended, job, printed, submit
from tests.support.kernels import Notebook
from tests.support.manifests import claims_of, home_of, offered, pod_of
from tests.support.pages import log_in
from tests.support.queueing import usage
from tests.support.terminals import Terminal, env_for

CPU, GPU, TWO_GPUS = {"profile": "cpu"}, {"profile": "gpu"}, {"profile": "gpu", "gpus": 2}
VALUES = {
    "policy": {
        "profiles": [
            {"slug": "cpu"},
            {"slug": "our-image", "images": [{"name": Images.notebook}]},
            {"slug": "gpu", "gpu": {"counts": [1, 2]}, "cpu": 0.1, "memory": "1Gi", "shm": "192Mi"},
            {"slug": "brief", "gpu": {}, "cpu": 0.1, "memory": "1Gi", "max_run_time": "45s"},
        ],
        "limits": {"default": {"gpus": 1}, "users": {"boss": {"gpus": 2}}},
        "jobs": {"enabled": True},
        "stop_grace": "5s",
        "preemption": {"over_limit": True, "grace": "2m"},
    },
    "prePuller": {"defaultImage": Images.notebook},
}
ROUTES = {"z2jh": ExistingHub, "umbrella": NewHub} if charts.Z2JH else {"small-hub": ExistingHub}


@pytest.fixture(scope="module", params=ROUTES)
def installed(request, tmp_path_factory):
    space = Namespace(f"e2e-{secrets.token_hex(3)}")
    space.create()
    request.addfinalizer(space.delete)
    hub = ROUTES[request.param](space, tmp_path_factory.mktemp("charts"))
    if isinstance(hub, ExistingHub):
        hub.install_stock()
        hub.start(veteran=None)
        hub.shell("veteran", "echo thesis > ~/work.txt")
        hub.veteran_pod = pod_of(hub, "veteran")["metadata"]["uid"]
        hub.apply(VALUES)
        hub.first_notes = hub.notes
        hub.plug_in()
    else:
        hub.install(VALUES)
    return hub


@pytest.fixture
def hub(installed):
    yield installed
    print(*installed.log().splitlines()[-60:], sep="\n")  # shown under a failure
    installed.stop_all()


@pytest.fixture
def existing_hub(installed):
    if not isinstance(installed, ExistingHub):
        pytest.skip("The umbrella has no hub before or after gpuspawner.")
    return installed


def is_one_sentence(message):
    text = message.removeprefix("Spawn failed: ")
    return bool(re.fullmatch(r"[A-Z][^\n{}]{20,300}\.", text)) and ". " not in text


def test_adding_gpuspawner_keeps_running_servers_homes_and_the_admins_settings(existing_hub, hub):
    assert "helm upgrade campus" in hub.first_notes
    assert "WARNING" not in hub.first_notes
    assert hub.server("veteran")["ready"]
    assert pod_of(hub, "veteran")["metadata"]["uid"] == hub.veteran_pod

    hub.stop("veteran")
    hub.start(veteran=GPU)

    assert hub.shell("veteran", "cat ~/work.txt; echo $MINE").split() == ["thesis", "kept"]


def test_the_hub_runs_our_spawner_with_every_right_and_helm_test_agrees(hub):
    report = hub.space.helm("test", hub.release, "--logs")
    gpu = next(card for card in offered(hub, "alice")["profiles"] if card["slug"] == "gpu")

    assert report.count("ok: ") == 3
    assert "its ledger" not in report
    assert (gpu["free"], gpu["total"]) == (2, 2)
    assert "Using Spawner: gpuspawner.hub.spawner.GPUSpawner" in hub.log()
    assert "grant the hub's service account" not in hub.log()


def test_doctor_finds_the_hub_and_its_policy_and_nothing_broken(hub):
    report = doctor(KUBECONFIG, "--namespace", hub.namespace)

    assert report["ok"], report["findings"]
    assert {"hub-rights", "policy-mistakes", "profile-unservable"} <= set(report["passed"])
    # Only the real chart has a Secret with its values.
    assert ("ledger-not-kept" in report["passed"]) == bool(charts.Z2JH)


def test_two_users_get_different_gpus_and_a_third_gets_no_pod(hub):
    hub.start(alice=GPU, bob=GPU)
    devices = {hub.shell(user, "echo $NVIDIA_VISIBLE_DEVICES") for user in ("alice", "bob")}
    assert devices == {"GPU-0", "GPU-1"}
    assert hub.shell("alice", "df --output=size --block-size=1M /dev/shm").split()[-1] == "192"

    assert hub.begin_spawn("carol", GPU).ok
    assert "in use" in hub.progress_until("carol", "in use")
    assert pod_of(hub, "carol") is None
    hub.stop("carol")
    assert pod_of(hub, "carol") is None
    assert "Creating pod jupyter-alice" in hub.log()
    assert "Creating pod jupyter-carol" not in hub.log()


def test_the_main_job_from_logging_in_to_a_waiters_turn_after_a_restart(hub, exporter):
    run_main_job(hub, exporter)


def test_the_hub_cannot_reach_its_own_service_and_jobs_and_smoke_pods_are_confined(hub, exporter):
    space = hub.space
    hub.start(alice=CPU)
    targets = {
        "hub": space.get("service", f"{PREFIX}-hub")["spec"]["clusterIP"] + ":8081",
        "server": pod_of(hub, "alice")["status"]["podIP"] + ":8888",
        "exporter": exporter.address,
        "api": API_ADDRESS,
    }
    # The harness opens a new pod's network a moment after its start.
    connect = f"import socket; socket.create_connection(('{PREFIX}-hub', 8081), 60)"
    script = f'until python3 -c "{connect}" 2>/dev/null; do sleep 0.2; done; exec "$@"'
    job_id = submit(hub, "alice", ["sh", "-c", script, "-", *probe_command(targets)])
    for name, labels in {"smoke": f"{LABEL}=true", "stranger": "any=label"}.items():
        space.kubectl("run", name, f"--image={Images.hub_base}", f"--labels={labels}", "--", "sleep", "600")
    space.wait_ready("smoke", "stranger")

    assert space.reached(hub.hub_pod()["metadata"]["name"], targets) == {"server", "exporter", "api"}
    assert space.reached("stranger", targets) == {"exporter", "api"}
    assert space.reached("smoke", targets) == set()
    ended(hub, job_id)
    assert printed(hub, job_id).split() == ["hub"]
    space.kubectl("delete", "pod", "smoke", "stranger")


def test_a_lease_ends_when_its_containers_do_and_not_with_their_grace(hub):
    """A kubelet reports the pod as finished before it removes it, which the sandbox's nodes do not."""
    hub.start(erin=GPU)
    hub.core.delete_namespaced_pod("jupyter-erin", hub.namespace, grace_period_seconds=3600)

    def ended_by_now():
        rows = usage(hub, by="lease", user="erin") or []
        return [row for row in rows if row["end"] and datetime.fromisoformat(row["end"]) <= datetime.now(UTC)]

    assert [row["reason"] for row in wait_for(ended_by_now, 60)] == ["pod removed"]


def look_inside(hub, user):
    """At an interactive job, from a venv that has no packages, and from outside the cluster."""
    with Terminal(env_for(hub, user), "shell", "--name", "look", "--profile", "cpu") as terminal:
        job_id = terminal.until(r"Job (\w+) \(look\) is running")[1]
        terminal.type("echo $(id -u) $(stty size)\n")
        terminal.until("1000 24 80")
        inside = "cat; echo $GPUSPAWNER_JOB $PWD >&2; exit 3"
        said = hub.shell(
            user,
            "cd ~/work; . env/bin/activate; head -c 1000000 /dev/urandom > in; "
            f"gpuspawner jobs exec look -- sh -c '{inside}' < in > out 2> err || echo $?; cmp in out; cat err",
        )
        assert said.split() == ["3", job_id, "/home/jovyan"]
    # The client was killed. Kubernetes by itself would leave the shell running.
    assert wait_for(lambda: job(hub, job_id)["exit_code"], 40, "the hang-up") == 125


def test_a_job_from_a_notebook_waits_runs_as_a_container_and_frees_its_gpu(hub):
    hub.start(alice=CPU)
    hub.shell("alice", "mkdir ~/work; cd ~/work; python -m venv --without-pip env")
    look_inside(hub, "alice")
    too_long = submit(hub, "alice", ["sleep", "600"], time="20s")
    script = "import os, sys; os.system('gpuspawner --version > version'); print(os.environ['NVIDIA_VISIBLE_DEVICES'], sys.prefix, os.getuid(), sys.argv[1], file=open('result', 'w'))"
    said = hub.shell(
        "alice",
        "cd ~/work; . env/bin/activate; "
        f"gpuspawner run --wait -- python -c \"{script}; print('done'); sys.exit(3)\" '$(HOME)' 2>&1 || echo code $?",
    )
    assert "in line" in said and "\ndone\n" in said and said.endswith("code 3"), said
    assert re.fullmatch(
        r"GPU-\d /home/jovyan/work/env 1000 \$\(HOME\)", hub.shell("alice", "cat ~/work/result")
    )
    assert hub.shell("alice", "cat ~/work/version").startswith("gpuspawner, version")
    assert ended(hub, too_long)["cause"] == "time limit"
    job_id = said.split()[2]
    assert printed(hub, job_id) == "done\n"
    assert hub.shell("alice", "test ! -e /var/run/secrets/kubernetes.io && echo none") == "none"
    hub.start(boss=TWO_GPUS)


RESUMES = """
import os, pathlib, signal, sys, time
checkpoint = pathlib.Path("checkpoint")
if checkpoint.exists():
    sys.exit(print("attempt", os.environ["GPUSPAWNER_ATTEMPT"], "resumes from", checkpoint.read_text()))
def save(*_):
    time.sleep(2)
    checkpoint.write_text("step 7")
    sys.exit(print("saved"))
signal.signal(signal.SIGTERM, save)
print("training")
time.sleep(600)
"""


def test_a_job_that_is_taken_back_saves_on_sigterm_and_its_next_attempt_resumes(hub):
    job_id = submit(hub, "fay", ["bash", "-c", 'python -c "$0"; exit', RESUMES], preemptible=True)
    wait_for(lambda: "training" in printed(hub, job_id), 60)
    hub.start(boss=TWO_GPUS)
    wait_for(lambda: (job(hub, job_id)["attempt"], job(hub, job_id)["state"]) == (2, "waiting"))
    hub.stop("boss")

    assert ended(hub, job_id)["cause"] == "succeeded"
    assert printed(hub, job_id).splitlines() == [
        "training",
        "saved",
        "gpuspawner: Attempt 2 begins.",
        "attempt 2 resumes from step 7",
    ]
    assert [row["reason"] for row in usage(hub, by="lease", user="fay")].count("preempted") == 1


BREAK_EVERY_PYTHON = f"""
for base in ~/.local ~/.local/gpuspawner/python3.13; do
    mkdir -p $base/etc/jupyter $base/lib/python3.13/site-packages
    (cd $base/lib/python3.13/site-packages
     echo '{EXIT}' | tee tornado.py usercustomize.py broken.pth $base/etc/jupyter/jupyter_server_config.py)
done
"""


@pytest.mark.timeout(600)
def test_a_plain_image_keeps_variables_and_packages_and_gets_the_command_and_the_item(hub):
    hub.start(ada=CPU, boss=TWO_GPUS)
    assert hub.shell("ada", "echo $NVIDIA_VISIBLE_DEVICES") == "void"  # the image itself says "all"
    assert "gpuspawner" not in hub.shell("ada", "echo results > ~/private.txt; python -m pip list")
    assert "private.txt" not in hub.shell("boss", "ls ~")
    hub.shell("boss", BREAK_EVERY_PYTHON)

    notebook = keep_work(hub)

    job_id = submit(hub, "ada", ["sh", "-c", f"python -c '{VERSIONS}'; by_shell; cat private.txt"])
    status = hub.shell("ada", "bash -lc 'gpuspawner status'")  # as a terminal, whose profile resets PATH
    assert "1 GPU" in status
    assert notebook.run("!gpuspawner status").splitlines()[0] == status.splitlines()[0]
    assert notebook.run("import gpuspawner_client") == "ModuleNotFoundError"
    with sync_playwright() as playwright, closing(launch(playwright)) as browser:
        page = log_in(browser, hub, "ada")
        page.goto(f"{hub.url}/user/ada/lab")
        expect(page.locator("#jp-main-statusbar .gpuspawner-item")).to_contain_text("1 × ", timeout=60_000)
    hub.stop("ada")
    ended(hub, job_id)
    assert printed(hub, job_id).split() == ["1", "2", "99", "2", "results"]

    hub.start(boss={"profile": "our-image"})  # whose home is broken, and whose image has its own client
    token = hub.token("boss")
    script = "python -c 0; echo $?; command -v gpuspawner; gpuspawner --version"
    words = in_terminal(Notebook(f"{hub.url}/user/boss", token), token, script)
    assert words[:4] == ["9", "/opt/conda/bin/gpuspawner", "gpuspawner,", "version"]


def test_a_jobs_output_is_followed_across_the_kubelets_rotation(hub):
    flood = "import time\nprint('before')\ntime.sleep(3)\nprint(('x' * 9999 + '\\n') * 1100, end='')\n"
    ticks = "for n in range(600):\n    print('tick', n)\n    time.sleep(0.2)"
    job_id = submit(hub, "alice", ["python", "-c", flood + ticks])
    cursor, parts = "", [b""]  # what came before the gap, and after it

    def has_gone_on():
        nonlocal cursor
        page = hub.api("GET", f"gpu/jobs/{job_id}/log", params={"after": cursor}).json()
        cursor = page["next"]
        parts.extend([b""] * page["gap"])
        parts[-1] += b64decode(page["output"])
        return len(parts) > 1 and parts[-1].count(b"tick") > 5

    try:
        wait_for(has_gone_on, 90, "output from after the rotation")
    finally:
        assert hub.api("DELETE", f"gpu/jobs/{job_id}").ok
    assert len(parts) == 2 and parts[0].startswith(b"before\n")
    before, after = ([int(n) for n in re.findall(rb"tick (\d+)\n", part)] for part in parts)
    assert before == list(range(len(before)))
    assert after == list(range(after[0], after[-1] + 1)) and after[0] >= len(before)


def test_an_over_limit_request_gets_no_pod_until_helm_raises_the_limit_with_no_restart(hub):
    def process():
        pod = hub.hub_pod()
        return pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["containerID"]

    refused = hub.spawn("dave", TWO_GPUS)
    assert "your limit is 1 GPU" in refused.message
    assert pod_of(hub, "dave") is None

    before, raised = process(), deepcopy(VALUES)
    raised["policy"]["limits"]["users"]["dave"] = {"gpus": 2}
    hub.apply(raised)
    wait_for(lambda: offered(hub, "dave")["limits"][0]["limit"] == 2, 120, "the new limit")
    hub.start(dave=TWO_GPUS)

    assert set(hub.shell("dave", "echo $NVIDIA_VISIBLE_DEVICES").split(",")) == {"GPU-0", "GPU-1"}
    assert process() == before
    assert "restart" in hub.notes
    assert "plug it into the hub" not in hub.notes


@pytest.mark.parametrize(
    ("backstop", "cause"),
    [
        ({"quota": {"nvidia.com/gpu": 1}}, "quota"),
        ({"admissionPolicy": {"enabled": True, "maxGpusPerPod": 1}}, "at most 1 GPU"),
    ],
    ids=["quota", "admission-policy"],
)
def test_a_backstop_rejects_what_the_policy_allows_and_the_user_reads_one_sentence(hub, backstop, cause):
    hub.apply(VALUES | backstop)
    wait_for(lambda: cause in hub.space.rejection(gpus=2), 60, "the backstop to take effect")

    refused = hub.spawn("boss", TWO_GPUS)

    assert not refused.ready
    assert cause in refused.message
    assert is_one_sentence(refused.message), refused.message
    assert pod_of(hub, "boss") is None
    hub.start(boss=GPU)


def test_uninstalling_deletes_no_home(installed):
    hub, space = installed, installed.space
    hub.start(erin=CPU)
    hub.shell("erin", "echo results > ~/kept.txt")
    home = home_of(hub, "erin")
    hub.stop("erin")
    homes = {name for name in claims_of(hub) if name.startswith("claim-")}

    if isinstance(hub, ExistingHub):
        hub.unplug()
        space.helm("uninstall", hub.release)
        hub.start(erin={})
        assert hub.shell("erin", "cat ~/kept.txt") == "results"
        hub.stop("erin")
    space.helm("uninstall", "campus")

    assert homes <= claims_of(hub).keys()
    space.create_pod("reader", Images.notebook, home=home)
    space.wait_ready("reader")
    assert space.shell("reader", "cat ~/kept.txt") == "results"
    with pytest.raises(HarnessError, match="NotFound"):
        space.get("clusterrolebinding", f"{hub.release}.{space.name}.gpuspawner")

    if isinstance(hub, NewHub):
        # Its database is kept too, so the accounts that own the homes come back.
        hub.install(VALUES)
        hub.start(erin=CPU)
        assert hub.shell("erin", "cat ~/kept.txt") == "results"
