"""Measure the admin's view on a large cluster. Needs the test extra, and Chromium.

python benchmarks/trace_to_cluster.py nodes.csv > cluster.json
python -m benchmarks.page cluster.json --servers 300

Other tenants get about half of the GPUs, and servers are started through the hub. Times are CPU times,
which other work on the machine disturbs less than it does the clock.
"""

import argparse
import json
import random
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
from playwright.sync_api import Page, sync_playwright

from tests.support import wait_for
from tests.support.chromium import launch
from tests.support.demo import Demo
from tests.support.gpus import set_load
from tests.support.pages import log_in

GPU = "nvidia.com/gpu"
POLICY = "{profiles: [{slug: any, gpu: {counts: [1, 2, 4]}}], limits: {default: {gpus: 4}}}"
CONFIG = "c.JupyterHub.template_vars = {}\nc.GPUSpawner.utilisation_interval = 30"
REPEATS = 10


def with_tenants(cluster: dict, chance: random.Random) -> dict:
    pods = []
    for node in cluster["items"]:
        name, gpus = node["metadata"]["name"], int(node["status"]["allocatable"].get(GPU, 0))
        if units := chance.randint(0, gpus):
            container = {"name": "work", "resources": {"requests": {GPU: str(units)}}}
            spec = {"nodeName": name, "containers": [container]}
            pods.append({"kind": "Pod", "metadata": {"name": name, "namespace": "tenant"}, "spec": spec})
    return cluster | {"items": cluster["items"] + pods}


def start_servers(hub: Demo, number: int) -> None:
    def start(index: int) -> None:
        started = hub.spawn(f"user{index}", {"profile": "any", "gpus": (1, 1, 2, 4)[index % 4]})
        assert started.ready, started.message
        set_load(hub, f"user{index}", 80 if index % 3 else 0)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(start, range(number)))


def measure_hub(hub: Demo) -> None:
    wait_for(lambda: all(r["state"] != "unknown" for r in hub.api("GET", "gpu/queue").json()["running"]), 300)
    process, token = psutil.Process(hub.details()["hub_pid"]), hub.token("user0")
    for path, asker in [("cluster", None), ("mine", token), ("profiles", token)]:
        costs = []
        for _ in range(REPEATS):
            before = sum(process.cpu_times()[:2])
            response = hub.api("GET", f"gpu/{path}", asker)
            costs.append(sum(process.cpu_times()[:2]) - before)
        pause = response.json().get("refresh_seconds", 3)
        cost = 1000 * sorted(costs)[REPEATS // 2]
        print(f"hub, /{path}: {cost:.0f} ms, {len(response.content) / 1000:.0f} kB, every {pause} s")


def measure_browser(page: Page, url: str, screenshot: Path | None) -> None:
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def busy() -> float:
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    def timed(name: str, step: Callable[[], object], before: float | None = None) -> None:
        before = busy() if before is None else before
        step()
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        print(f"browser, {name}: {1000 * (busy() - before):.0f} ms")

    def load() -> None:
        page.goto(url)
        page.wait_for_function("document.querySelector('.gpu-map')", polling=100)

    def refresh() -> None:
        page.wait_for_event("requestfinished", lambda sent: "/gpu/cluster" in sent.url, timeout=90_000)
        page.wait_for_timeout(1000)

    def search(text: str) -> None:
        script = "(box, text) => { box.value = text; box.dispatchEvent(new Event('input')); }"
        page.eval_on_selector("[type=search]", script, text)

    timed("first drawing", load, before=0)  # the count starts again with each page
    if screenshot:
        down_to_the_maps_end = page.locator(".gpu-map").evaluate(
            "(map) => ({x: 0, y: 0, width: innerWidth, height: map.getBoundingClientRect().bottom + 16})"
        )
        page.screenshot(path=screenshot, full_page=True, clip=down_to_the_maps_end)
    timed("refresh", refresh)
    timed("search", lambda: search("user17"))
    timed("clearing the search", lambda: search(""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cluster", type=Path, help="a List of nodes, as JSON")
    parser.add_argument("--servers", type=int, default=300)
    parser.add_argument("--screenshot", type=Path)
    options = parser.parse_args()
    cluster = with_tenants(json.loads(options.cluster.read_text()), random.Random(0))
    with tempfile.TemporaryDirectory() as name:
        folder, arguments = Path(name), ["--stub-servers"]
        for flag, text in [("cluster", json.dumps(cluster)), ("policy", POLICY), ("config", CONFIG)]:
            (folder / flag).write_text(text)
            arguments += [f"--{flag}", str(folder / flag)]
        with closing(Demo(arguments, folder, None)) as hub, sync_playwright() as playwright:
            hub.wait_until_ready(timeout=280)
            start_servers(hub, options.servers)
            measure_hub(hub)
            page = log_in(launch(playwright), hub, "admin", landing="home")
            measure_browser(page, f"{hub.url}/hub/gpu", options.screenshot)


if __name__ == "__main__":
    main()
