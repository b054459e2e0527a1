"""A real Prometheus on loopback, and promtool.

Prometheus is taken from PATH, or else from conda-forge. promtool must be on PATH: conda-forge has none.
"""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import requests

from gpuspawner.sandbox.ports import free_port
from gpuspawner.sandbox.processes import Process

from . import conda
from .client import TIMEOUT, new_session
from .needs import give_up


def job(name, *urls, token=None, labels=None, **settings):
    """A scrape configuration for `urls`, which share one path. `labels` are the targets' own."""
    targets = [urlsplit(url) for url in urls]
    return {
        "job_name": name,
        "metrics_path": targets[0].path or "/metrics",
        "static_configs": [{"targets": [target.netloc for target in targets], "labels": labels or {}}],
        **({"authorization": {"credentials": token}} if token else {}),
        **settings,
    }


class Prometheus:
    """`with Prometheus(job(...), ...) as prometheus` scrapes each job every second."""

    def __init__(self, *jobs, rules=None):
        self.folder = Path(tempfile.mkdtemp(prefix="gpuspawner-prometheus-"))
        self._program = shutil.which("prometheus")
        if not self._program:
            self._program = conda.install("prometheus", self.folder / "programs") / "prometheus"
        self.url = f"http://127.0.0.1:{free_port()}"
        self._process = None
        (self.folder / "rules.json").write_text(json.dumps(rules or {"groups": []}))
        self.set_jobs(*jobs)

    def set_jobs(self, *jobs):
        """Replace what is scraped. Prometheus takes up to five seconds to notice a new target."""
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.json"],
            "scrape_configs": jobs,
        }
        (self.folder / "config.json").write_text(json.dumps(config))
        if self._process:
            response = self._request("POST", "/-/reload")
            assert response.ok, response.text

    def start(self):
        command = [
            self._program,
            "--config.file=config.json",
            "--storage.tsdb.path=data",
            f"--web.listen-address={urlsplit(self.url).netloc}",
            "--web.enable-lifecycle",
        ]
        self._process = Process("Prometheus", command, env={}, log=self.folder / "log", cwd=self.folder)
        self._process.wait_until(self._ready)

    def stop(self):
        if self._process:
            self._process.stop(grace=10)
            self._process = None

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *error):
        self.close()

    def api(self, path, **params):
        """The `data` of /api/v1/`path`."""
        response = self._request("GET", f"/api/v1/{path}", params=params)
        assert response.ok, f"{params}: {response.text}"
        return response.json()["data"]

    def query(self, expression):
        """The present value of `expression`, as (labels, number) pairs."""
        found = self.api("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def _request(self, method, path, **options):
        with new_session() as session:
            return session.request(method, self.url + path, timeout=TIMEOUT, **options)

    def _ready(self):
        try:
            return self._request("GET", "/-/ready").ok
        except requests.ConnectionError:
            return False


def promtool(*args, **options):
    """Run promtool, and fail with what it said unless it is content."""
    if not (program := shutil.which("promtool")):
        give_up("promtool was not found; install Prometheus (on Debian, the package `prometheus`).")
    done = subprocess.run([program, *args], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
