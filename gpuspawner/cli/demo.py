"""`gpuspawner demo`: check the arguments, then run the sandbox until a signal stops it."""

import contextlib
import platform
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..sandbox import SandboxError
from .dump_file import content_of

if TYPE_CHECKING:
    from ..sandbox.dumps import Dump

_EXTRA = {
    "trustme": "trustme",
    "jupyterlab": "jupyterlab",
    "rattler": "py-rattler",
}
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("demo")
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="The hub's port. Default: a free one."
)
@click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Keep homes, users and the password here from one run to the next.",
)
@click.option(
    "--cluster",
    type=_FILE,
    help="Simulate saved `kubectl get nodes,pods -A -o json` output. For DRA, add "
    "resourceslices,resourceclaims,deviceclasses.",
)
@click.option("--policy", type=_FILE, help="A policy file; edits apply while the demo runs.")
@click.option("--config", type=_FILE, help="Extra JupyterHub configuration, loaded last.")
@click.option("--stub-servers", is_flag=True, help="Answer in place of Jupyter servers, for load tests.")
def command(
    port: int | None,
    state: Path | None,
    cluster: Path | None,
    policy: Path | None,
    config: Path | None,
    stub_servers: bool,
) -> None:
    """Run a hub on a local cluster with simulated GPUs.

    Kubernetes, JupyterHub and JupyterLab are real and listen on loopback only. It needs neither
    root nor Docker.
    """
    try:
        _check_platform()
        _check_extra()
        _stop_on_signals()
        if policy:
            _check_policy(policy)
        if config:
            _check_config(config)
        dump = _read_cluster(cluster) if cluster else None

        from ..sandbox import demo

        options = demo.Options(
            port=port,
            state=state,
            dump=dump,
            # Not resolved: a link that is pointed at a new file counts as an edit.
            policy_file=policy.absolute() if policy else None,
            config_file=config.absolute() if config else None,
            stub_servers=stub_servers,
        )
        demo.run(options, _say)
    except SandboxError as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        raise click.ClickException(f"The demo cannot go on: {error}.") from None
    except KeyboardInterrupt:
        _say("The demo has stopped.")


def _say(text: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may be gone
        click.echo(text)


def _check_platform() -> None:
    """Refuse other systems before the sandbox is imported, which would fail less clearly there."""
    system, machine = platform.system(), platform.machine()
    if system != "Linux" or machine not in ("x86_64", "aarch64"):
        raise SandboxError(
            f"The demo needs Linux on x86-64 or ARM64, and this is {system} on {machine}; "
            "run it in a Linux virtual machine or container."
        )


def _check_extra() -> None:
    if missing := [package for module, package in _EXTRA.items() if not find_spec(module)]:
        raise SandboxError(
            f"The demo needs {', '.join(missing)}. Install gpuspawner with its `demo` extra:\n"
            f"  {sys.executable} -m pip install '/path/to/gpuspawner[demo]'"
        )


def _stop_on_signals() -> None:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)

    def stop(*_: object) -> None:
        for number in numbers:  # a second Ctrl-C must not cut the clean-up short
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, stop)


def _read(path: Path, most: int = -1) -> bytes:
    if not path.is_file():
        raise SandboxError(f"{path} is not a regular file, and the hub reads it again; save it as one.")
    try:
        with path.open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise SandboxError(f"{path} cannot be read ({error.strerror}).") from None


def _check_policy(path: Path) -> None:
    from ..model.policy.text import MAX_POLICY_BYTES, PolicyError, read_policy

    try:
        read_policy(_read(path, MAX_POLICY_BYTES + 1), str(path))
    except PolicyError as error:
        raise SandboxError(f"The policy has mistakes:\n{error}") from None


def _check_config(path: Path) -> None:
    try:
        compile(_read(path), path, "exec")
    except (SyntaxError, ValueError) as error:
        line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise SandboxError(
            f"{path}:{line}: this is not valid Python ({cause}); --config takes a jupyterhub_config.py."
        ) from None


def _read_cluster(path: Path) -> "Dump":
    from ..sandbox.dumps import read_dump

    with path.open("rb") as file, content_of(file) as data:
        return read_dump(data)
