"""What `gpuspawner demo` promises."""

import json
import os
import signal
import ssl
import sys
import uuid
from pathlib import Path

import psutil
import pytest
import requests
import websocket
import yaml

from gpuspawner.sandbox.dra import cards_slice, device_classes
from gpuspawner.sandbox.nodes import H100, T4, gpu_node, node
from gpuspawner.sandbox.ports import free_port
from tests.support import wait_for
from tests.support.client import TIMEOUT, new_session
from tests.support.cluster import plain_items
from tests.support.demo import still_running
from tests.support.jobs import ended, home, job_pod, jobs, post, submit, until
from tests.support.needs import needs_torch
from tests.support.queueing import cli, queue

# A program that has left its kernel's session, process tree and environment behind.
DETACH = "import os; os.system('env -i setsid sleep 600 >/dev/null 2>&1 &')"


def run_cell(hub, user, code):
    """Run `code` in a new kernel of the user's server, and return what it printed."""
    headers = {"Authorization": f"Bearer {hub.token(user)}"}
    kernels = f"{hub.url}/user/{user}/api/kernels"
    kernel = new_session().post(kernels, headers=headers, timeout=TIMEOUT).json()["id"]
    channels = f"{kernels.replace('http', 'ws', 1)}/{kernel}/channels"
    socket = websocket.create_connection(channels, header=headers, timeout=TIMEOUT, http_no_proxy=["*"])
    request = uuid.uuid4().hex
    header = {"msg_id": request, "msg_type": "execute_request", "session": request, "version": "5.3"}
    content = {"code": code, "silent": False}
    socket.send(json.dumps({"header": header, "parent_header": {}, "metadata": {}, "content": content}))
    printed = ""
    while True:
        message = json.loads(socket.recv())
        if message["parent_header"].get("msg_id") == request:
            assert message["msg_type"] != "error", message["content"]
            printed += message["content"].get("text", "")
            if message["content"].get("execution_state") == "idle":
                socket.close()
                return printed


def listeners(processes):
    return [
        (process.name(), connection.laddr)
        for process in still_running(processes)
        for connection in process.net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN
    ]


def refusal(demo, *args, **options):
    """The output of a demo that must end by itself, with an error and no traceback."""
    failed = demo(*args, wait=False, **options)
    assert failed.process.wait(TIMEOUT) != 0
    assert "Traceback" not in failed.output()
    return failed.output()


def nodes_of(hub):
    return {each["metadata"]["name"]: each for each in plain_items(hub.core.list_node)}


class TestRunningDemo:
    """One demo with real JupyterLab. The last test stops it."""

    @pytest.fixture(scope="class")
    @staticmethod
    def lab(module_demo):
        running = module_demo(env={"SECRET_OF_THE_SHELL": "1"})
        spawn = running.spawn("alice")
        assert spawn.ready, spawn.message
        run_cell(running, "alice", DETACH)
        return running

    def test_any_name_logs_in_with_the_printed_password_and_no_other(self, lab):
        assert lab.password in lab.output()
        for wrong in ("", "password", "pässword"):
            with pytest.raises(AssertionError, match="403"):
                lab.login("mallory", wrong)
        assert lab.login("admin").get(f"{lab.url}/hub/admin").status_code == 200
        assert lab.login("bob").get(f"{lab.url}/hub/admin").status_code == 403

    def test_pages_say_that_gpus_are_simulated_and_notebooks_run_as_you(self, lab):
        for page in (new_session().get(lab.url), lab.login("bob").get(f"{lab.url}/hub/home")):
            assert "GPUs are simulated" in page.text
            assert "all run as you" in page.text

    def test_a_user_lands_in_jupyterlab(self, lab):
        page = lab.login("alice").get(lab.url)
        assert (page.status_code, page.url.split("?")[0]) == (200, f"{lab.url}/user/alice/lab")

    def test_a_notebook_lives_in_its_claim_and_gets_none_of_the_demos_variables(self, lab):
        code = "import json, os; print(json.dumps({**os.environ, 'cwd': os.getcwd()}))"
        env = json.loads(run_cell(lab, "alice", code))
        [claim] = lab.claims()
        assert env["HOME"] == env["cwd"] == str(lab.folder_of(claim))
        assert env["JUPYTERHUB_USER"] == "alice"
        assert not {"KUBECONFIG", "SECRET_OF_THE_SHELL", "CONFIGPROXY_AUTH_TOKEN"} & env.keys()

    def test_a_job_runs_what_was_submitted_whether_from_a_cell_or_over_rest(self, lab):
        folder = home(lab, lab, "alice") / "project"
        folder.mkdir()
        (folder / "t.py").write_text(
            "import os; print('old', os.environ['KEY'].upper(), os.getenv('MPLBACKEND'))"
        )
        blocker = submit(lab, "alice")
        printed = run_cell(lab, "alice", "%env KEY=from-a-cell\n!cd project; gpuspawner run -- python t.py")
        assert "It runs a snapshot of 1 file." in printed
        over_rest = submit(lab, "alice", "python t.py | cat", cwd="project", env={"KEY": "over-rest"})
        assert "There is no folder ~/typo;" in post(lab, "alice", cwd="typo").json()["message"]
        (folder / "t.py").write_text("print('new')")
        assert lab.api("DELETE", f"gpu/jobs/{blocker}").ok
        for job_id, value in [(printed.split()[-1], "from-a-cell"), (over_rest, "over-rest")]:
            assert ended(lab, job_id)["source"]["snapshot"]
            assert f"old {value.upper()} None" in (folder.parent / "gpu-jobs" / f"{job_id}.log").read_text()
            objects = [lab.pods(), lab.core.list_namespaced_config_map(lab.namespace)]
            assert value not in f"{objects} {jobs(lab)} {lab.log()}"
        wait_for(lambda: not queue(lab)["running"])

    def test_a_job_from_a_kernel_waits_runs_in_the_notebooks_folder_and_frees_its_gpu(self, lab):
        blocker = submit(lab, "alice", ["sleep", "600"])
        script = "import os; open('result', 'w').write(os.environ['NVIDIA_VISIBLE_DEVICES'])"
        cell = f'!mkdir -p work/bin; ln -s {sys.executable} work/bin/mine; cd work; PATH=$PWD/bin:$PATH gpuspawner run -- mine -c "{script}"'
        printed = run_cell(lab, "alice", cell)
        assert "is number" in printed and "your earlier jobs go first" in printed
        assert lab.api("DELETE", f"gpu/jobs/{blocker}").ok
        assert ended(lab, printed.split()[-1])["cause"] == "succeeded"
        assert (lab.folder_of(lab.claims()[0]) / "work" / "result").read_text().startswith("GPU-")
        wait_for(lambda: not queue(lab)["running"])

    def test_the_example_has_a_guarantee_a_class_and_bookings_and_no_problem(self, lab):
        cluster = lab.api("GET", "gpu/cluster").json()
        assert cluster["problems"] == [] and cluster["policy"]["origin"] in lab.output()
        assert [(row["group"], row["missing"]) for row in cluster["guarantees"]] == [("vision", 0)]
        calendar = lab.api("GET", "gpu/reservations", lab.token("student-1")).json()
        assert calendar["may_book"] == "self" and calendar["reservations"][0]["mine"]

    @needs_torch
    def test_torchrun_starts_a_process_for_each_gpu_of_two_nodes(self, lab):
        script = "import os; print('worker {RANK} of {WORLD_SIZE}\\n'.format(**os.environ), end='')"
        ended(lab, submit(lab, "vision-1", ["sh", "-c", 'printf %s "$0" > train.py', script]))
        words = ["run", "--wait", "--nodes", "2", "--gpus", "4", "--", "torchrun", "train.py"]
        done = cli(lab, lab.token("vision-1"), *words)
        assert done.returncode == 0, done.stdout + done.stderr
        logs = "".join(log.read_text() for log in (home(lab, lab, "vision-1") / "gpu-jobs").glob("*.log"))
        assert all(f"worker {rank} of 8" in logs for rank in range(8))

    def test_a_look_inside_a_job_shows_its_simulated_gpu(self, lab):
        job_id = submit(lab, "vision-1", ["sleep", "600"], gpus=2)
        until(lab, job_id, "running")
        done = cli(lab, lab.token("vision-1"), "jobs", "exec", job_id, "--", "nvidia-smi")
        assert done.returncode == 0 and "is simulated" in done.stderr
        assert [line[:18] for line in done.stdout.splitlines()] == [
            "GPU 0: NVIDIA A100",
            "GPU 1: NVIDIA A100",
        ]
        assert lab.api("DELETE", f"gpu/jobs/{job_id}").ok
        wait_for(lambda: not job_pod(lab, job_id))  # the next test lists the demo's processes

    def test_everything_listens_on_loopback_and_kernels_on_no_port(self, lab):
        found = listeners(lab.processes())
        assert all(address.ip.startswith("127.") for _, address in found)
        # Two each for etcd and the proxy; the API server, the hub and alice's server.
        assert len(found) >= 7
        kernels = [each for each in lab.processes() if "ipykernel_launcher" in each.cmdline()]
        assert kernels
        for kernel in kernels:
            assert json.loads(Path(kernel.cmdline()[-1]).read_text())["transport"] == "ipc"

    @pytest.mark.filterwarnings("ignore:Unverified HTTPS")
    def test_no_port_lets_a_stranger_in(self, lab):
        stranger, found = new_session(), listeners(lab.processes())
        etcd = [address for name, address in found if name == "etcd"]
        assert len(etcd) == 2
        for address in etcd:
            with pytest.raises((requests.ConnectionError, ssl.SSLError)):
                stranger.get(f"https://{address.ip}:{address.port}/version", verify=False)
        [api] = [address for name, address in found if name == "kube-apiserver"]
        assert stranger.get(f"https://{api.ip}:{api.port}/api", verify=False).status_code == 401
        proxy = json.loads((lab.state / "hub" / "settings.json").read_text())["proxy_api_url"]
        for url in (f"{proxy}/api/routes", f"{lab.url}/hub/api/users", f"{lab.url}/user/alice/api/contents"):
            assert stranger.get(url).status_code == 403

    def test_no_secret_is_in_a_command_line_or_an_open_folder(self, lab):
        settings = json.loads((lab.state / "hub" / "settings.json").read_text())
        commands = " ".join(word for process in lab.processes() for word in process.cmdline())
        for name in ("password", "admin_token", "proxy_token"):
            assert settings[name] not in commands
        assert lab.state.stat().st_mode & 0o777 == 0o700

    def test_a_killed_hub_comes_back_and_servers_never_notice(self, lab):
        before, token = lab.details(), lab.token("alice")
        os.kill(before["hub_pid"], signal.SIGKILL)
        assert new_session().get(f"{lab.url}/user/alice/api", timeout=TIMEOUT).status_code == 200
        wait_for(lambda: lab.details()["hub_pid"] != before["hub_pid"])
        assert lab.details() | {"hub_pid": 0} == before | {"hub_pid": 0}
        assert lab.api("GET", "users/alice", token).json()["servers"][""]["ready"]

    def test_a_second_demo_is_refused_its_state_and_its_port(self, lab, demo):
        assert "in use by another demo" in refusal(demo, state=lab.state)
        assert "cannot be used" in refusal(demo, "--port", lab.url.rpartition(":")[2])
        assert lab.details()["url"] == lab.url

    def test_a_server_that_dies_is_reported_and_takes_its_kernels_along(self, lab):
        assert lab.spawn("carol").ready
        kernel = psutil.Process(int(run_cell(lab, "carol", "import os; print(os.getpid())")))
        kernel.parent().kill()
        [pod] = wait_for(lambda: [pod for pod in lab.pods() if pod["status"]["phase"] == "Failed"])
        assert pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 137
        assert not still_running([kernel])

    def test_ctrl_c_leaves_no_process_and_no_file(self, lab):
        processes = lab.processes()
        assert "sleep" in [process.name() for process in processes]
        assert lab.close(signal.SIGINT) == 0
        assert not still_running(processes)
        assert not lab.state.parent.exists()
        assert "Traceback" not in lab.output()


def test_state_survives_kill_9_and_a_new_cluster_file_replaces_the_nodes(demo, tmp_path):
    state = tmp_path / "state"
    first = demo("--stub-servers", state=state)
    assert list(nodes_of(first)) == ["a100-1", "a100-2", "cpu-1", "h100-mig", "t4-shared"]
    assert first.spawn("alice").ready
    [claim] = first.claims()
    (first.folder_of(claim) / "thesis.txt").write_text("chapter one")
    processes = first.processes()
    first.close(signal.SIGKILL)
    wait_for(lambda: not still_running(processes))

    cordoned, broken = gpu_node("cordoned", T4, 2), node("broken")
    cordoned["spec"]["unschedulable"] = True
    broken["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    work = {"command": ["touch", str(tmp_path / "ran")], "resources": {"limits": {"nvidia.com/gpu": 1}}}
    pods = [
        {
            "kind": "Pod",
            "metadata": {"name": phase.lower(), "namespace": "training"},
            "spec": {"nodeName": "cordoned", "containers": [work], "overhead": {"cpu": "250m"}},
            "status": {"phase": phase},
        }
        for phase in ("Running", "Succeeded")
    ]
    dump = tmp_path / "cluster.yaml"
    items = [cordoned, broken, node("spare"), *pods, cards_slice("spare", H100, 2), *device_classes()]
    dump.write_text(yaml.safe_dump({"kind": "List", "items": items}))
    second = demo("--stub-servers", "--cluster", dump, state=state)

    nodes = nodes_of(second)
    assert list(nodes) == ["broken", "cordoned", "spare"]
    assert nodes["cordoned"]["spec"]["unschedulable"]
    assert nodes["cordoned"]["status"]["allocatable"]["nvidia.com/gpu"] == "2"
    assert nodes["broken"]["status"]["conditions"][0]["status"] == "False"
    [held] = plain_items(second.core.list_pod_for_all_namespaces)
    assert (held["metadata"]["name"], held["spec"]["nodeName"]) == ("running", "cordoned")
    assert held["spec"]["containers"][0]["resources"]["requests"] == {"nvidia.com/gpu": "1"}
    assert not (tmp_path / "ran").exists()

    assert second.password == first.password
    wait_for(lambda: not second.server("alice"))
    assert second.spawn("alice", {"profile": "h100-80gb"}).ready
    assert second.pods()[0]["status"]["resourceClaimStatuses"]
    [kept] = second.claims()
    assert (second.folder_of(kept) / "thesis.txt").read_text() == "chapter one"
    processes = second.processes()
    assert second.close(signal.SIGHUP) == 0
    assert not still_running(processes)
    assert not (state / "demo.json").exists()


def test_sigterm_while_starting_leaves_nothing(demo):
    starting = demo(wait=False)
    wait_for(lambda: any(process.name() == "kube-apiserver" for process in starting.processes()))
    processes = starting.processes()
    assert starting.close() == 0
    assert not still_running(processes)


def test_a_hub_that_cannot_start_shows_why_and_leaves_nothing(demo, tmp_path):
    config = tmp_path / "config.py"
    config.write_text("raise RuntimeError('my mistake')")
    failing = demo("--config", config, wait=False)
    wait_for(lambda: "Starting JupyterHub" in failing.output())
    processes = failing.processes()
    assert failing.process.wait(TIMEOUT) == 1
    assert "my mistake" in failing.output()
    assert not still_running(processes)


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("--policy", "limits: {default: {gpu: 1}}", "input:1"),
        ("--config", "\nc.Spawner.x = = 1", "input:2: this is not valid Python"),
        ("--cluster", "{", "not valid JSON"),
        ("--cluster", '{"kind": "List", "items": []}', "holds no nodes"),
        ("--cluster", "{kind: Node}", "input:1"),
        ("--cluster", "kind: Node\nmetadata: {name: a}\nspec: 3", "Node a is not as kubectl writes it"),
        ("--state", "", "is a file"),
    ],
)
def test_a_bad_file_is_refused_before_anything_starts(demo, tmp_path, option, text, message):
    (tmp_path / "input").write_text(text)
    output = refusal(demo, option, tmp_path / "input")
    assert message in output
    assert "Starting" not in output


def test_a_state_folder_with_files_of_its_own_is_left_alone(demo, tmp_path):
    (tmp_path / "kubeconfig").write_text("mine")
    assert "choose an empty folder" in refusal(demo, state=tmp_path)
    assert (tmp_path / "kubeconfig").read_text() == "mine"


def test_a_failed_download_says_what_to_do(demo, tmp_path):
    env = {
        "XDG_CACHE_HOME": str(tmp_path),
        "GPUSPAWNER_CONDA_CHANNEL": f"http://127.0.0.1:{free_port()}/none",
    }
    output = refusal(demo, env=env | {"no_proxy": "127.0.0.1"})
    assert "could not be downloaded" in output
    assert "GPUSPAWNER_CONDA_CHANNEL" in output


@pytest.mark.parametrize(
    ("pretence", "message"),
    [
        ("import platform; platform.system = lambda: 'Darwin'", "needs Linux on x86-64 or ARM64"),
        ("import sys; sys.modules['rattler'] = None", "pip install '/path/to/gpuspawner[demo]'"),
    ],
)
def test_a_machine_that_cannot_run_it_is_told_why(demo, pretence, message):
    command = [sys.executable, "-c", f"{pretence}; from gpuspawner.cli import main; main()"]
    assert message in refusal(demo, command=command)
