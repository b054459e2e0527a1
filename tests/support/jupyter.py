"""A real Jupyter Server with gpuspawner's extension and no hub, and tabs that talk to its kernels."""

import json
import os
import sys
import uuid
from pathlib import Path

import websocket
from jupyter_server.services.kernels.connection.base import deserialize_msg_from_ws_v1, serialize_msg_to_ws_v1

from gpuspawner.sandbox.ports import LOOPBACK, free_port
from gpuspawner.sandbox.processes import Process
from gpuspawner.sandbox.servers import LAUNCHER

from .client import TIMEOUT, new_session
from .waiting import wait_for

TOKEN = "the-servers-own-token"
_BINARY = "v1.kernel.websocket.jupyter.org"
_PARTS = ("header", "parent_header", "metadata", "content")
_ROOT = Path(__file__).parents[2]


class Pod:
    """Each start is like a new pod: only the home lasts."""

    def __init__(self, folder, home=None):
        self.folder, self.home = folder, home or folder / "home"
        self.home.mkdir(exist_ok=True)
        self.process, self._tabs, self._starts = None, [], 0

    def start(self, **variables):
        self._starts += 1
        self.tmp = self.folder / f"tmp{self._starts}"
        self.tmp.mkdir()
        port = free_port()
        self.url = f"http://{LOOPBACK}:{port}/api"
        config = {
            "ServerApp": {
                "ip": LOOPBACK,
                "port": port,
                "port_retries": 0,
                "allow_root": True,
                "jpserver_extensions": {
                    "jupyterlab_gpuspawner": True,
                    "jupyter_server_terminals": True,
                    "jupyterlab": False,
                    "jupyter_lsp": False,
                    "notebook_shim": False,
                },
                "terminado_settings": {"shell_command": ["bash", "--norc"]},
            },
            "Pausing": {"scan_folders": [str(self.tmp)]},
        }
        (self.folder / "config.json").write_text(json.dumps(config))
        env = {
            "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
            "PYTHONPATH": f"{_ROOT}:{_ROOT / 'client'}",
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "GPUSPAWNER_LASTING": str(self.home),
            "IPYTHONDIR": str(self.tmp / ".ipython"),
            "JUPYTER_RUNTIME_DIR": str(self.tmp / "jupyter"),
            "JUPYTER_PATH": str(self.folder),
            "JUPYTER_TOKEN": TOKEN,
            "JUPYTERHUB_API_TOKEN": TOKEN,
            "JUPYTERHUB_USER": "ada",
            "JUPYTER_IMAGE": "lab/torch:1",
            **variables,
        }
        command = [
            sys.executable,
            "-m",
            LAUNCHER,
            "jupyter_server.serverapp",
            f"--config={self.folder}/config.json",
        ]
        self.process = Process(
            "Jupyter Server", command, env=env, log=self.folder / "server.log", cwd=self.home
        )
        self.process.wait_until(self._answers)
        return self

    def _answers(self):
        try:
            return self.api("GET", "status").ok
        except OSError:
            return False

    def stop(self, grace=TIMEOUT):
        """With no grace, it is a kill -9 of the server and all its kernels."""
        if self.process:
            self.process.stop(grace)
        self.process = None
        while self._tabs:
            self._tabs.pop().close()

    def add_kernelspec(self, name, argv, language="python"):
        folder = self.folder / "kernels" / name
        folder.mkdir(parents=True)
        (folder / "kernel.json").write_text(
            json.dumps({"argv": argv, "display_name": name, "language": language})
        )

    def api(self, method, path, /, **body):
        with new_session() as session:
            headers = {"Authorization": f"Bearer {TOKEN}"}
            return session.request(
                method, f"{self.url}/{path}", json=body or None, headers=headers, timeout=TIMEOUT
            )

    def ask(self, route, **body):
        response = self.api("GET" if route in ("work", "status") else "POST", f"gpuspawner/{route}", **body)
        assert response.ok, response.text
        return response.json()

    def notice(self):
        """Once the kernels are restored."""
        return wait_for(
            lambda: [n] if not (n := self.ask("status")["resumed"]) or not n["restoring"] else []
        )[0]

    def open(self, path, kernelspec="python3", type="notebook"):
        session = self.api(
            "POST", "sessions", path=path, name=path, type=type, kernel={"name": kernelspec}
        ).json()
        return self.connect(session["kernel"]["id"], session["id"])

    def connect(self, kernel_id, session_id=None):
        """A notebook's tab speaks the binary protocol, as JupyterLab does. Other clients send JSON."""
        socket = self.socket(f"{self.url}/kernels/{kernel_id}/channels", [_BINARY] if session_id else None)
        self._tabs.append(Tab(socket, kernel_id, session_id))
        return self._tabs[-1]

    def socket(self, url, protocols=None):
        options = {"header": {"Authorization": f"Bearer {TOKEN}"}, "http_no_proxy": ["*"]}
        return websocket.create_connection(f"ws{url[4:]}", TIMEOUT, subprotocols=protocols, **options)

    def saved_data(self):
        return sorted(self.home.glob(".gpuspawner/states/*/*/"))


class Tab:
    def __init__(self, socket, kernel_id, session_id):
        self._socket, self.kernel_id, self.session_id = socket, kernel_id, session_id
        self._client, self._heard = uuid.uuid4().hex, []

    def request(self, kind, channel="shell", **content):
        header = {"msg_id": uuid.uuid4().hex, "msg_type": kind, "session": self._client, "version": "5.3"}
        message = {
            "header": header,
            "parent_header": {},
            "metadata": {},
            "content": content,
            "channel": channel,
        }
        if self._socket.subprotocol:
            parts = [json.dumps(message[part]).encode() for part in _PARTS]
            self._socket.send_binary(serialize_msg_to_ws_v1(parts, channel))
        else:
            self._socket.send(json.dumps(message))
        return header["msg_id"]

    def send(self, code):
        return self.request("execute_request", code=code, silent=False, stop_on_error=True)

    def begin(self, code):
        """Returns once the cell has printed something."""
        request = self.send(code)
        self._until(request, lambda message: message["msg_type"] == "stream")
        return request

    def reply(self, request):
        return self._until(request, lambda message: message["msg_type"].endswith("_reply"))["content"]

    def output(self, request):
        """What the cell printed, and the name of its error."""
        self.reply(request)
        self._until(request, lambda message: message["content"].get("execution_state") == "idle")
        own = [each["content"] for each in self._of(request) if each["channel"] == "iopub"]
        return "".join(each.get("text", "") + each.get("ename", "") for each in own).strip()

    def run(self, code):
        return self.output(self.send(code))

    def close(self):
        self._socket.shutdown()

    def _of(self, request):
        return [each for each in self._heard if each["parent_header"].get("msg_id") == request]

    def _until(self, request, is_wanted):
        while not (found := [each for each in self._of(request) if is_wanted(each)]):
            self._heard.append(self._receive())
        return found[0]

    def _receive(self):
        if not self._socket.subprotocol:
            return json.loads(self._socket.recv())
        channel, parts = deserialize_msg_from_ws_v1(self._socket.recv())
        message = dict(zip(_PARTS, map(json.loads, parts[:4]), strict=True))
        return {**message, "channel": channel, "msg_type": message["header"]["msg_type"]}
