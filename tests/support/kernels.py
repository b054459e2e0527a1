"""Real ipykernels: one by itself, and one in a user's server."""

import json
import os
import subprocess
import sys
import tempfile
import uuid
from contextlib import closing
from pathlib import Path

import websocket
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

from gpuspawner_kernel import calls

from .client import TIMEOUT, new_session

# Another Python that has ipykernel, to test on other versions.
PYTHON = os.environ.get("GPUSPAWNER_KERNEL_PYTHON", sys.executable)


class Kernel:
    def __init__(self, folder, env=None, python=PYTHON, source=calls.source):
        self._scratch = tempfile.TemporaryDirectory(prefix="kernel-")
        self.scratch, self._source = Path(self._scratch.name), source
        self.manager = KernelManager(
            transport="ipc",
            ip=str(self.scratch / "ipc"),
            connection_file=str(self.scratch / "connection.json"),
        )
        argv = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        self.manager._kernel_spec = KernelSpec(argv=[*argv, "--HistoryManager.hist_file=:memory:"])
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        env = {**inherited, "IPYTHONDIR": str(self.scratch / "ipython"), **(env or {})}
        self.manager.start_kernel(cwd=str(folder), env=env, stderr=subprocess.DEVNULL)
        self.client = self.manager.client()
        self.client.start_channels(hb=False)
        self.client.wait_for_ready(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        if self.manager.has_kernel:
            self.client.stop_channels()
            self.manager.shutdown_kernel(now=True)
            self._scratch.cleanup()

    def outputs(self, cell):
        """What a notebook would show under the cell, as (kind, text)."""
        found = []

        def note(message):
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                earlier = found.pop()[1] if found and found[-1][0] == content["name"] else ""
                found.append((content["name"], earlier + content["text"]))
            elif kind in ("execute_result", "display_data"):
                found.extend(sorted(content["data"].items()))
            elif kind == "error":
                found.append(("error", f"{content['ename']}: {content['evalue']}"))

        reply = self.client.execute_interactive(cell, output_hook=note, timeout=300, stop_on_error=False)
        self.execution_count = reply["content"]["execution_count"]
        return found

    def run(self, cell):
        """The text of a cell that must not fail."""
        found = self.outputs(cell)
        assert "error" not in dict(found), found
        return "".join(text for kind, text in found if kind in ("stdout", "text/plain")).strip()

    def send(self, action, **request):
        """Does not wait. Gives the path of the answer."""
        answer = self.scratch / f"answer-{os.urandom(4).hex()}"
        source = self._source(action, {"answer": str(answer), **request})
        self._sent = self.client.execute(source, silent=True, store_history=False, stop_on_error=False)
        return answer

    def call(self, action, **request):
        answer = self.send(action, **request)
        while (reply := self.client.get_shell_msg(timeout=300))["parent_header"]["msg_id"] != self._sent:
            pass
        assert reply["content"]["status"] == "ok", reply["content"]
        return json.loads(answer.read_text())

    def save(self, folder, **request):
        Path(folder).mkdir(mode=0o700)
        return self.call("save", **{"folder": str(folder), "max_bytes": 1 << 36, "seconds": 300, **request})

    def restore(self, folder):
        return self.call("restore", folder=str(folder))


class Notebook:
    """One notebook's kernel. It is found by its path each time, as a reloaded page would find it."""

    def __init__(self, url, token, path="work.ipynb"):
        """`url` is the server's, such as http://hub/user/ada."""
        self.url, self.path, self._headers = url.rstrip("/"), path, {"Authorization": f"Bearer {token}"}

    def api(self, method, path, **options):
        with new_session() as session:
            url = f"{self.url}/api/{path}"
            return session.request(method, url, headers=self._headers, timeout=TIMEOUT, **options)

    def kernel(self):
        response = self.api("POST", "sessions", json={"path": self.path, "type": "notebook", "name": ""})
        assert response.ok, response.text
        return response.json()["kernel"]["id"]

    def run(self, code, until=None):
        """What the cell prints, or its error's name. It returns early once `until` has been printed."""
        url, request = (
            f"ws{self.url.removeprefix('http')}/api/kernels/{self.kernel()}/channels",
            uuid.uuid4().hex,
        )
        header = {"msg_id": request, "msg_type": "execute_request", "session": request, "version": "5.3"}
        message = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
        connection = websocket.create_connection(url, TIMEOUT, header=self._headers, http_no_proxy=["*"])
        with closing(connection):
            connection.send(json.dumps(message | {"content": {"code": code, "silent": False}}))
            output = ""
            while not (until and until in output):
                reply = json.loads(connection.recv())
                if reply["parent_header"].get("msg_id") == request and reply["channel"] == "iopub":
                    output += reply["content"].get("text", "") + reply["content"].get("ename", "")
                    if reply["content"].get("execution_state") == "idle":
                        break
            return output.strip()
