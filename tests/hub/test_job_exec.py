"""`jobs exec` and `shell`, through a real proxy, hub and API server. The kubelet is simulated."""

import contextlib
import random
import signal
import subprocess
from subprocess import DEVNULL, PIPE

import psutil
import pytest
import websocket
from kubernetes.client import RbacAuthorizationV1Api

from gpuspawner.hub.jobs.entrance import MOST_OF_A_USER
from gpuspawner.sandbox.nodes import T4, gpu_node, node
from tests.support import wait_for
from tests.support.jobs import RWX, clearing_jobs, ended, home, job, jobs, post, submit, until
from tests.support.manifests import env_of, pod_of
from tests.support.queueing import queue
from tests.support.terminals import Terminal, client, env_for

POLICY = {
    "profiles": [{"slug": "cpu"}, {"slug": "t4", "gpu": {"model": "T4"}}],
    "limits": {"users": {"ada": {"gpus": 2}}},
    "jobs": {"enabled": True},
}
NODES = [gpu_node("one", T4, 1), gpu_node("two", T4, 1), node("cpu")]


@pytest.fixture(scope="module")
def shared_hub(start_module_hub):
    return start_module_hub(POLICY, RWX, nodes=NODES)


hub = pytest.fixture(clearing_jobs)


def running(hub, user, **fields):
    return until(hub, submit(hub, user, ["sleep", "600"], **fields), "running")["id"]


def run(env, *words, input=b""):
    return subprocess.run(client("jobs", "exec", *words), env=env, capture_output=True, input=input)


def started(env, job_id, script, stdin=DEVNULL):
    """The client, and the process in the job, once that runs."""
    command = client("jobs", "exec", job_id, "--", "sh", "-c", f"echo $$; {script}")
    process = subprocess.Popen(command, env=env, stdin=stdin, stdout=PIPE, stderr=PIPE)
    return process, psutil.Process(int(process.stdout.readline()))


def connect(hub, job_id, token=None, **options):
    url = f"{hub.url.replace('http', 'ws')}/hub/api/gpu/jobs/{job_id}/exec"
    header = [f"Authorization: Bearer {token}"] if token else []
    options["http_no_proxy"] = ["*"]
    return websocket.create_connection(url, header=header, suppress_origin="origin" not in options, **options)


def refusal(hub, job_id, token=None, **options):
    with pytest.raises(websocket.WebSocketBadStatusException) as refused:
        connect(hub, job_id, token, **options)
    return refused.value.status_code, refused.value.resp_headers.get("x-gpuspawner-code")


def test_a_command_has_the_jobs_folder_and_variables_and_its_own_streams_and_code(hub, cluster):
    job_id = running(hub, "ada", name="lr", cwd="~/gpu-jobs", env={"VIRTUAL_ENV": "/envs/mine"}, nodes=2)
    env, data = env_for(hub, "ada"), random.Random(0).randbytes(3_000_000)
    script = 'cat; echo $(pwd -P) $VIRTUAL_ENV $GPUSPAWNER_RANK "$0" >&2; exit 7'
    done = run(env, "lr", "--rank", "1", "--", "sh", "-c", script, "$(HOME) é", input=data)
    folder = (home(hub, cluster, "ada") / "gpu-jobs").resolve()
    assert (done.returncode, done.stderr.decode()) == (7, f"{folder} /envs/mine 1 $(HOME) é\n")
    assert done.stdout == data
    assert run(env, job_id, input=b"echo $GPUSPAWNER_RANK").stdout == b"0\n"
    for words, code, said in [
        ([job_id, "no-such-program"], 127, b"Cannot run no-such-program in the job"),
        ([job_id, "--rank", "2", "true"], 125, b"give one from 0 to 1"),
        (["other", "true"], 125, b"You have no job"),
    ]:
        done = run(env, *words)
        assert (done.returncode, done.stdout) == (code, b"") and said in done.stderr
    assert "$(HOME)" not in hub.log()


def test_a_shell_has_a_terminal_and_a_cell_gets_none(hub):
    job_id, env = running(hub, "ada"), env_for(hub, "ada")
    with Terminal(env | {"TERM": "vt100"}, "jobs", "exec", job_id) as terminal:
        terminal.type("echo $TERM $(stty size)\n")
        terminal.until("vt100 24 80")
        terminal.resize(50, 132)
        terminal.type(
            "until [ \"$(stty size)\" = '50 132' ]; do :; done; sh -c 'echo $((6 * 7)); exec sleep 600'\n"
        )
        terminal.until("42")
        terminal.type("\x03")
        terminal.until(r"\^C")
        terminal.type("exit $?\n")
        assert (terminal.exit_code(), terminal.is_raw) == (130, False)
    cell = env | {"JPY_PARENT_PID": "1"}
    with Terminal(cell, "jobs", "exec", job_id, "--", "sh", "-c", "cat; tty") as terminal:
        assert terminal.exit_code() == 1 and "not a tty" in terminal.screen
    with Terminal(cell, "jobs", "exec", job_id) as terminal:
        assert terminal.exit_code() == 2 and "Nobody can type in a cell" in terminal.screen


def test_a_slow_reader_holds_the_command_up_and_no_command_outlives_its_client(hub):
    job_id, env = running(hub, "ada"), env_for(hub, "ada")
    unread, writer = started(env, job_id, "exec cat /dev/zero")
    with open("/dev/zero") as endless:
        interrupted, sleeper = started(env, job_id, "exec sleep 600", stdin=endless)
    written = []

    def has_stalled():
        written.append(writer.io_counters().write_chars)
        return written[-10:] == [written[-1]] * 10 and written[-1] > 0

    wait_for(has_stalled)
    assert written[-1] < 200 * 2**20  # the buffers of every connection on the way
    unread.kill()
    wait_for(lambda: not writer.is_running())
    interrupted.send_signal(signal.SIGINT)
    assert interrupted.wait() == 130 and not sleeper.is_running()


def test_only_its_owners_token_gets_in(hub):
    job_id, own = running(hub, "bea"), hub.token("bea")
    assert hub.spawn("bea", {"profile": "cpu"}).ready
    connect(hub, job_id, env_of(pod_of(hub, "bea")["spec"]["containers"][0])["JUPYTERHUB_API_TOKEN"]).close()
    hub.stop("bea")
    assert refusal(hub, job_id, hub.token("eve")) == (404, None)
    assert refusal(hub, job_id, hub.admin_token) == (403, "exec_not_yours")
    assert refusal(hub, job_id, hub.token("bea", ["servers!user=bea"])) == (404, None)
    assert refusal(hub, job_id)[0] == refusal(hub, job_id, own, origin=hub.url)[0] == 403
    cookies = hub.login("bea").cookies
    cookie = "; ".join(f"{one.name}={one.value}" for one in cookies)
    assert refusal(hub, job_id, cookie=cookie)[0] == 403
    assert hub.api("GET", f"gpu/jobs/{job_id}/exec", own).status_code == 400

    assert hub.api("PATCH", "users/bea", json={"name": "beatrice"}).ok
    assert refusal(hub, job_id, hub.token("bea")) == (404, None)
    connect(hub, job_id, hub.token("beatrice")).close()


def test_what_does_not_run_and_too_many_at_once_are_refused_with_a_reason(hub, cluster):
    token, sweep = hub.token("cy"), submit(hub, "cy", ["sleep", "{s}"], each={"s": [600, 601, 602]})
    until(hub, f"{sweep}-1", "running")
    assert refusal(hub, sweep, token) == (409, "exec_of_sweep")
    assert refusal(hub, f"{sweep}-3", token) == (409, "exec_too_early")
    with contextlib.ExitStack() as stack:
        for _ in range(MOST_OF_A_USER):
            stack.callback(connect(hub, f"{sweep}-1", token).close)
        assert refusal(hub, f"{sweep}-1", token) == (409, "too_many_execs")

    rbac = RbacAuthorizationV1Api(cluster.api_client)
    rules = cluster.api_client.sanitize_for_serialization(
        rbac.read_namespaced_role("hub", hub.namespace).rules
    )

    def grant(rules):
        rbac.replace_namespaced_role("hub", hub.namespace, {"metadata": {"name": "hub"}, "rules": rules})

    grant([rule for rule in rules if "pods/exec" not in rule["resources"]])
    try:
        env = env_for(hub, "cy")
        wait_for(lambda: b"may not run commands in jobs" in run(env, f"{sweep}-1", "true").stderr)
    finally:
        grant(rules)
    wait_for(lambda: run(env, f"{sweep}-1", "true").returncode == 0)


def test_a_shell_waits_in_line_and_its_job_ends_with_it_however_it_is_left(hub):
    first, _ = running(hub, "ada"), running(hub, "ada")
    env = env_for(hub, "dee")
    with Terminal(env, "shell", "--gpus", "1") as terminal:
        left = terminal.until(r"Job (\w+) is number 1 in line")[1]
        terminal.type("\x03")
        assert terminal.exit_code() == 130 and job(hub, left)["cause"] == "cancelled"
    with Terminal(env, "shell", "--gpus", "1") as terminal:
        job_id = terminal.until(r"Job (\w+) is number 1 in line")[1]
        assert hub.api("DELETE", f"gpu/jobs/{first}").ok
        terminal.type("echo has $NVIDIA_VISIBLE_DEVICES; exit 3\n")
        terminal.until("has GPU-")
        assert terminal.exit_code() == 3 and ended(hub, job_id)["state"] == "succeeded"
    with Terminal(env, "shell") as terminal:
        killed = terminal.until(r"Job (\w+) is running")[1]
        wait_for(lambda: terminal.is_raw)
    assert ended(hub, killed)["exit_code"] == 125
    assert "client has gone" in hub.api("GET", f"gpu/jobs/{killed}/log").text
    wait_for(lambda: [row["user"] for row in queue(hub)["running"]] == ["ada"])
    assert hub.api("POST", f"gpu/jobs/{killed}/retry").json()["code"] == "shell_not_retried"
    assert post(hub, "dee", interactive=True, retries=1).json()["code"] == "shell_is_plain"


def test_a_job_that_ends_and_a_hub_that_restarts_each_give_a_sentence(hub):
    env, cancelled, lasting = env_for(hub, "ada"), running(hub, "ada"), running(hub, "ada")
    (first, _), (second, sleeper) = (started(env, one, "exec sleep 600") for one in (cancelled, lasting))
    assert hub.api("DELETE", f"gpu/jobs/{cancelled}").ok
    assert first.wait() == 125 and b"has ended (cancelled)" in first.stderr.read()
    assert refusal(hub, cancelled, hub.token("ada")) == (409, "exec_job_ended")
    hub.kill()
    assert second.wait() == 125 and b"connection to the hub was lost" in second.stderr.read()
    wait_for(lambda: not sleeper.is_running())
    hub.start()
    wait_for(lambda: jobs(hub))
    assert run(env, lasting, "true").returncode == 0
