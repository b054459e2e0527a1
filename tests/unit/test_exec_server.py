"""The two scripts of `jobs exec` that run in a job's pod, as real processes, with their clocks shortened."""

import json
import os
import re
import secrets
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import psutil
import pytest

from gpuspawner.hub.jobs.entrance import BRIDGE_COMMAND
from gpuspawner_client.protocol import CHUNK_BYTES, SILENT_SECONDS, Channel
from tests.support import wait_for
from tests.support.needs import give_up

SERVER = (files("gpuspawner") / "hub/jobs/scripts/exec_server.py").read_text()
TERMINAL = {"rows": 24, "columns": 80}


class Client:
    def __init__(self, bridge, request):
        self.bridge = bridge
        self.send(Channel.START, json.dumps(request).encode())

    def send(self, channel, data=b""):
        self.bridge.stdin.write((len(data) + 1).to_bytes(4) + bytes([channel]) + data)
        self.bridge.stdin.flush()

    def receive(self):
        message = self.bridge.stdout.read(int.from_bytes(self.bridge.stdout.read(4)))
        assert message, "The connection was closed."
        return message[0], message[1:]

    def until(self, pattern):
        output = b""
        while not (found := re.search(pattern, output)):
            channel, data = self.receive()
            assert channel != Channel.END, (output, data)
            output += data
        return found

    def end(self):
        while (message := self.receive())[0] != Channel.END:
            pass
        self.bridge.stdin.close()
        return json.loads(message[1])


class Pod:
    def __init__(self, folder):
        self._folder, self.started = folder, []
        self.env = {"PATH": os.environ["PATH"], "GPUSPAWNER_EXEC_KEY": secrets.token_hex(16), "SHELL": "sh"}

    def run(self, command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.started.append(subprocess.Popen(command, env=self.env, cwd=self._folder, **pipes))
        return self.started[-1]

    def serve(self, *command, **seconds):
        text = SERVER
        for name, value in seconds.items():
            text = re.sub(rf"(?m)^{name.upper()}_SECONDS = .*", f"{name.upper()}_SECONDS = {value}", text)
        return self.run([sys.executable, "-I", "-S", "-c", text, *command])

    def connect(self, **request):
        return Client(self.run(BRIDGE_COMMAND), request)


@pytest.fixture
def pod(tmp_path):
    pod = Pod(tmp_path)
    yield pod
    for process in pod.started:
        process.kill()
        process.wait()


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_server_has_the_clients_numbers():
    server = {}
    exec(SERVER.removesuffix("main()\n"), server)
    assert {one.name: server[one.name] for one in Channel} == {one.name: one.value for one in Channel}
    assert (server["CHUNK_BYTES"], server["SILENT_SECONDS"]) == (CHUNK_BYTES, SILENT_SECONDS)


def test_a_pod_that_begins_as_root_never_runs_the_images_python_as_root(pod):
    if os.geteuid() or not all(Path("/usr/bin", name).exists() for name in ("setpriv", "python3")):
        give_up("This needs root, and setpriv and python3 in /usr/bin.")
    pod.env["PATH"] = "/usr/bin:/bin"  # a Python in root's own home does run as root
    pod.serve()
    client = pod.connect(command=["sh", "-c", "id -u; cat"])
    assert client.until(rb"(\d+)\n")[1] == b"0"  # the job's own user, whoever the bridge is
    assert set(psutil.Process(client.bridge.pid).uids()) == {65534}


def test_only_the_key_gets_in(pod, tmp_path):
    pod.serve()
    bridge = BRIDGE_COMMAND[-1].replace("sendall(key)", "sendall(key[::-1])")
    stranger = Client(pod.run([sys.executable, "-c", bridge]), {"command": ["touch", "came"]})
    assert stranger.bridge.stdout.read() == b"" and not (tmp_path / "came").exists()
    assert pod.connect(command=["sh", "-c", "[ -z $GPUSPAWNER_EXEC_KEY ]"]).end()["exit_code"] == 0


@pytest.mark.parametrize(
    "asked", [{"command": 7}, {"command": ["a\0"]}, {"terminal": 1}, {"terminal": {"rows": -1, "columns": 1}}]
)
def test_a_bad_request_is_answered_and_harms_no_other(pod, asked):
    pod.serve()
    assert "did not understand" in pod.connect(**asked).end()["message"]
    assert pod.connect(command=["true"]).end()["exit_code"] == 0


def test_an_interrupt_passes_input_that_nobody_reads_and_a_flood_is_refused(pod):
    pod.serve()
    client, flood = (pod.connect(command=["sleep", "100"]) for _ in range(2))
    for _ in range(8):
        assert client.receive()[0] == Channel.MORE
        client.send(Channel.STDIN, bytes(CHUNK_BYTES))
    client.send(Channel.INTERRUPT)
    assert client.end()["exit_code"] == 130
    for _ in range(12):
        flood.send(Channel.STDIN, bytes(CHUNK_BYTES))
    assert "did not understand" in flood.end()["message"]


def test_a_silent_clients_command_is_hung_up(pod):
    pod.serve(silent=1)
    pid = pod.connect(command=["sh", "-c", "echo $$; exec sleep 100"]).until(rb"(\d+)\n")[1]
    wait_for(lambda: not is_running(pid))


def test_a_terminal_ends_with_its_shell_whatever_is_left_in_the_background(pod):
    pod.serve()
    client = pod.connect(command=["sh", "-c", "trap '' HUP; cat /dev/zero & exit 3"], terminal=TERMINAL)
    assert client.end()["exit_code"] == 3


def test_an_interactive_job_gives_up_on_a_client_that_never_comes_or_goes(pod):
    server = pod.serve("shell", silent=0.1)
    assert server.wait() == 125 and b"Nobody came" in server.stdout.read()

    server, client = pod.serve("shell"), pod.connect(attach=True, terminal=TERMINAL)
    client.until(rb"[#$] ")
    assert "no shell waiting" in pod.connect(attach=True).end()["message"]
    client.bridge.kill()
    assert server.wait() == 125 and b"client has gone" in server.stdout.read()


def test_an_interactive_job_ends_at_an_idle_prompt_but_not_while_a_program_runs(pod, tmp_path):
    server, client = pod.serve("shell", idle=0.5), pod.connect(attach=True, terminal=TERMINAL)
    client.send(Channel.STDIN, b"(sleep 1; touch finished) &\n")
    assert "sat at its prompt" in client.end()["message"]
    assert (tmp_path / "finished").exists() and server.wait() == 0


def test_a_program_in_an_interactive_job_is_signalled_and_has_time_to_save(pod, tmp_path):
    server, client = pod.serve("shell"), pod.connect(attach=True, terminal=TERMINAL)
    saves = "trap 'sleep 0.7; touch saved; exit' TERM; echo $((6 * 7)); while :; do sleep 1; done"
    (tmp_path / "train.sh").write_text(saves)
    client.send(Channel.STDIN, b"sh train.sh\n")
    client.until(b"42")
    server.terminate()
    client.until(b"is being stopped")
    server.wait()
    assert (tmp_path / "saved").exists()
