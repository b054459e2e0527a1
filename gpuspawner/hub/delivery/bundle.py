"""Pack the hub's own copy of the client into the few files that a pod is given."""

import hashlib
import io
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

import gpuspawner_client

_SCRIPTS = Path(__file__).parent / "scripts"
_COMMAND = Path(gpuspawner_client.__file__).parent
_KERNEL = _COMMAND.with_name("gpuspawner_kernel")
_EXTENSION = _COMMAND.with_name("jupyterlab_gpuspawner")  # not imported, as a hub has no Jupyter Server


@dataclass(frozen=True)
class Bundle:
    files: dict[str, bytes]  # by their path in the delivered folder
    digest: str
    command: str  # the shell script that runs the client from that folder
    jupyter_config: str  # the configuration file that loads the extension from it
    profile: str  # what a login shell runs


def pack() -> Bundle:
    """The same sources always give the same bundle."""
    frontend = _EXTENSION / "frontend"
    files = {
        "client.zip": _zipped(dict(_modules())),
        **{name: (_SCRIPTS / name).read_bytes() for name in ("add_extension.py", "home_packages.py")},
        **{
            f"labextensions/jupyterlab-gpuspawner/{path.relative_to(frontend)}": path.read_bytes()
            for path in sorted(frontend.rglob("*.*"))
            if path.name != "install.json"  # which would tell users to uninstall it with pip
        },
    }
    scripts = ((_SCRIPTS / name).read_text() for name in ("gpuspawner.sh", "jupyter_config.py", "profile.sh"))
    return Bundle(files, hashlib.sha256(repr(files).encode()).hexdigest(), *scripts)


def _modules() -> Iterator[tuple[str, bytes]]:
    yield "__main__.py", (_SCRIPTS / "run_command.py").read_bytes()
    libraries = list(map(_folder_of, ("click", "cloudpickle")))
    for package in (_COMMAND, _EXTENSION, _KERNEL, *libraries):
        for path in package.rglob("*.py"):
            yield str(path.relative_to(package.parent)), path.read_bytes()
    for library in libraries:
        for file in distribution(library.name).files or ():
            if file.name.startswith("LICENSE"):
                yield f"{library.name}/{file.name}", file.read_binary()


def _folder_of(package: str) -> Path:
    """Without importing it, which would cost the hub memory."""
    spec = find_spec(package)
    assert spec and spec.origin, f"{package} is not installed"
    return Path(spec.origin).parent


def _zipped(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED)  # with a fixed date
    return buffer.getvalue()
