"""Run cells in a user's real Jupyter Server, through the hub's proxy."""

import json
import uuid
from contextlib import closing

import websocket

from .client import TIMEOUT, new_session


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
