"""What runs for a notebook container: real JupyterLab, or a stub that answers in its place."""

import asyncio
import contextlib
import functools
import os
import re
import site
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from aiohttp import web

from .api import Object
from .mounts import HOME
from .processes import Process

CONFIG_FILES = Path(__file__).with_name("config-files")
LAUNCHER = f"{__package__}.launch"
STOP_GRACE = 3

# Waits for the server to end by itself, and gives its exit code and last output.
Exit = Callable[[], Awaitable[tuple[int, str]]]


def notebook_container(pod: Object) -> Object | None:
    for container in pod["spec"]["containers"]:
        if {"JUPYTERHUB_API_TOKEN", "JUPYTERHUB_SERVICE_URL"} <= variables(container).keys():
            return container
    return None


def variables(container: Object) -> dict[str, str]:
    """The container's literal variables, with `$(NAME)` and `$$` read as a kubelet reads them."""
    env: dict[str, str] = {}
    for entry in container.get("env", []):
        if "valueFrom" not in entry:
            env[entry["name"]] = expanded(entry.get("value", ""), env)
    return env


def expanded(text: str, env: dict[str, str]) -> str:
    return re.sub(r"\$\$|\$\((\w+)\)", lambda match: env.get(match[1], match[0]) if match[1] else "$", text)


def local_environment(container: Object, devices: list[str], home: Path) -> dict[str, str]:
    return {
        **{name: os.environ[name] for name in ("LANG", "LC_ALL", "TZ", "SHELL") if name in os.environ},
        **({"NVIDIA_VISIBLE_DEVICES": ",".join(devices)} if devices else {}),
        # Packages installed with `pip install --user` are found through the real home.
        **({"PYTHONUSERBASE": site.getuserbase()} if site.ENABLE_USER_SITE else {}),
        # That folder is on a volume which is not mounted here.
        **{name: value for name, value in variables(container).items() if name != "JUPYTER_RUNTIME_DIR"},
        "HOME": str(home),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
    }


def _in_home(paths: str, home: Path) -> str:
    """A pod's mount paths, as they are on this machine. Only those in the home are mounted here."""
    mounted = (path for path in map(PurePosixPath, paths.split(":")) if path.is_relative_to(HOME))
    return ":".join(str(home / path.relative_to(HOME)) for path in mounted)


def port_of(container: Object) -> int:
    ports = [port["containerPort"] for port in container.get("ports", [])]
    return urlsplit(variables(container)["JUPYTERHUB_SERVICE_URL"]).port or next(iter(ports), 8888)


@functools.cache
def _hub_version() -> str:
    return version("jupyterhub")


@contextlib.asynccontextmanager
async def stub(address: str, port: int) -> AsyncIterator[Exit]:
    """Answers every request with one fixed sentence, so there is nothing in it to get at."""
    headers = {"X-JupyterHub-Version": _hub_version()}

    async def answer(request: web.BaseRequest) -> web.Response:
        return web.json_response({"message": "This stub stands in for a Jupyter server."}, headers=headers)

    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, address, port).start()
        yield asyncio.Future
    finally:
        await runner.cleanup()


@contextlib.asynccontextmanager
async def jupyterlab(
    container: Object, address: str, devices: list[str], home: Path, scratch: Path, log: Path
) -> AsyncIterator[Exit]:
    """Always this one program: a command or an argument in the manifest is never run."""
    env = local_environment(container, devices, home) | {"JUPYTER_RUNTIME_DIR": str(scratch)}
    prefix = urlsplit(env["JUPYTERHUB_SERVICE_URL"]).path
    env["JUPYTERHUB_SERVICE_URL"] = f"http://{address}:{port_of(container)}{prefix}"
    if "JUPYTERHUB_ROOT_DIR" in env:
        env["JUPYTERHUB_ROOT_DIR"] = env["JUPYTERHUB_ROOT_DIR"].replace(str(HOME), str(home), 1)
    for name in {"GPUSPAWNER_LASTING", "GPUSPAWNER_HOME"} & env.keys():
        env[name] = _in_home(env[name], home)
    # All servers share this machine's /tmp, and a pause must not name one's files to another.
    env["TMPDIR"] = str(scratch / "tmp")
    (scratch / "tmp").mkdir(exist_ok=True)
    config = CONFIG_FILES / "jupyter_server_config.py"
    command = [sys.executable, "-P", "-m", LAUNCHER, "jupyterhub.singleuser", f"--config={config}"]
    process = Process("JupyterLab", command, env=env, log=log, cwd=home)

    async def exited() -> tuple[int, str]:
        return await process.exited(), process.last_output(5)

    try:
        yield exited
    finally:
        await asyncio.to_thread(process.stop, STOP_GRACE)
