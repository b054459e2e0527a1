"""Ask the hub about this one server. Its GPUs are asked about only when a browser wants to know."""

import asyncio
import json
import math
import os
import time
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlencode

from tornado.httpclient import AsyncHTTPClient, HTTPClientError, HTTPResponse
from traitlets import Float
from traitlets.config import LoggingConfigurable

Json = dict[str, Any]

TIMEOUT = 20
# A hub without gpuspawner logs each question as an error. It may get gpuspawner later, though.
ABSENT_SECONDS = 900
SWITCHING_SECONDS = 3


class GPUStatus(LoggingConfigurable):
    refresh_seconds = Float(
        30,
        min=1,
        max=3600,
        help="How often the hub is asked while JupyterLab is open. Keep it well below every grace time.",
    ).tag(config=True)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._url = os.environ.get("JUPYTERHUB_API_URL", "").rstrip("/")
        self._token = os.environ.get("JUPYTERHUB_API_TOKEN", "")
        self._names = {
            "user": os.environ.get("JUPYTERHUB_USER", ""),
            "server": os.environ.get("JUPYTERHUB_SERVER_NAME", ""),
        }
        self._lock = asyncio.Lock()
        self._answer: Json = {}
        self._began_at = self._asked_at = -math.inf

    async def read(self, fresh: bool = False) -> Json:
        """`hub` is "ready", "silent" (down, for now) or "absent". All of a server's tabs share one answer."""
        wanted_at = time.monotonic()
        async with self._lock:
            if time.monotonic() - self._asked_at >= self._lifetime or (fresh and self._began_at < wanted_at):
                self._began_at = time.monotonic()
                before, self._answer = self._answer.get("hub"), await self._ask()
                self._asked_at = time.monotonic()
                if self._answer["hub"] != before:
                    self.log.info("The hub's GPU service is %s", self._answer["hub"])
            age, content = time.monotonic() - self._asked_at, dict(self._answer)
        if (server := content.get("server")) and server["seconds_left"] is not None:
            content["server"] = {**server, "seconds_left": server["seconds_left"] - age}
        # Each tab comes back just as this answer runs out, so none shows one that is older.
        return {"pausing": None, **content, "refresh_seconds": max(1, self._lifetime - age + 0.1)}

    async def keep(self) -> tuple[bool, str]:
        """Whether the hub keeps this server, and its sentence about that."""
        async with self._lock:
            response = await self._call("POST", f"gpu/keep?{urlencode(self._names)}")
            self._asked_at = -math.inf
        if response is None:
            return False, "The hub did not answer; try again shortly."
        try:
            return response.code == 200, str(json.loads(response.body)["message"])
        except (ValueError, KeyError, TypeError):
            return False, f"The hub answered {response.code}; try again shortly."

    async def profiles(self) -> tuple[int, Json]:
        """The hub's status and its answer: what its form would offer for this server."""
        query = urlencode({"server": self._names["server"], "switch": 1, "live": 1})
        response = await self._call("GET", f"gpu/profiles?{query}")
        try:
            if response is not None:
                return response.code, json.loads(response.body)
        except ValueError:
            pass
        return 503, {"message": "The hub did not answer; try again shortly."}

    async def report_home(self, measured: Json) -> tuple[int, Json]:
        """The hub's status, and what it makes of the measurement."""
        query = urlencode({**self._names, "live": 1})
        response = await self._call("POST", f"gpu/homes/measurements?{query}", json.dumps(measured).encode())
        if response is None or response.code != 200:
            return response.code if response else 503, {}
        try:
            return 200, json.loads(response.body)
        except ValueError:
            return 503, {}

    @property
    def is_under_hub(self) -> bool:
        return bool(self._url and self._token)

    @property
    def _lifetime(self) -> float:
        if (self._answer.get("pausing") or {}).get("switch"):
            return min(self.refresh_seconds, SWITCHING_SECONDS - 0.1)
        return ABSENT_SECONDS if self._answer.get("hub") == "absent" else self.refresh_seconds

    async def _ask(self) -> Json:
        if not self.is_under_hub:
            return {"hub": "absent"}
        response = await self._call("GET", "gpu/queue?live=1")
        if response is not None and response.code == 404:
            return {"hub": "absent"}
        if response is None or response.code != 200:
            return {"hub": "silent"}
        try:
            # The hub's clock decides when a server stops, and this node's may differ.
            now = parsedate_to_datetime(response.headers["Date"]).timestamp()
            return self._own_part(json.loads(response.body), now)
        except (ValueError, KeyError, TypeError) as error:
            self.log.debug("Cannot read the hub's answer: %r", error)
            return {"hub": "silent"}

    def _own_part(self, queue: Json, now: float) -> Json:
        """The token may see the user's other servers too, and an admin's perhaps everyone's."""
        server = next((row for row in queue["running"] if self._is_this_server(row)), None)
        if server:
            stop = server["stops_at"] and datetime.fromisoformat(server["stops_at"].replace("Z", "+00:00"))
            server["seconds_left"] = stop.timestamp() - now if stop else None
        pausing = next((row for row in queue.get("servers", ()) if self._is_this_server(row)), None)
        shares = {"limits": queue["limits"], "budgets": queue["budgets"]}
        return {"hub": "ready", "server": server, "pausing": pausing, **shares}

    def _is_this_server(self, row: Json) -> bool:
        return all(row[key] == name for key, name in self._names.items())

    async def _call(self, method: str, path: str, body: bytes = b"") -> HTTPResponse | None:
        try:
            return await AsyncHTTPClient().fetch(
                f"{self._url}/{path}",
                method=method,
                body=body if method == "POST" else None,
                headers={"Authorization": f"Bearer {self._token}"},
                follow_redirects=False,
                raise_error=False,
                request_timeout=TIMEOUT,
                # The hub's internal_ssl
                ca_certs=os.environ.get("JUPYTERHUB_SSL_CLIENT_CA") or None,
                client_cert=os.environ.get("JUPYTERHUB_SSL_CERTFILE") or None,
                client_key=os.environ.get("JUPYTERHUB_SSL_KEYFILE") or None,
            )
        except (OSError, HTTPClientError, ValueError) as error:
            self.log.debug("Cannot reach the hub: %r", error)
            return None
