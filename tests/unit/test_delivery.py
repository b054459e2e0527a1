"""The delivered client on real Pythons and a real Jupyter Server. tests/e2e has a kubelet mount it."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
import venv
from copy import deepcopy
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import metadata
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from gpuspawner.hub.delivery.bundle import pack
from gpuspawner.hub.delivery.manifests import COMMAND, FOLDER, JUPYTER_CONFIG, add_client, secret, secret_name

BUNDLE = pack()
EXTENSION = "jupyterlab_gpuspawner"


def test_the_same_client_has_the_same_name_and_leaves_room_in_a_secret():
    assert secret(pack(), "campus") == secret(BUNDLE, "campus")
    assert secret_name(BUNDLE, "campus") != secret_name(BUNDLE, "Another hub!")
    assert secret_name(BUNDLE, "campus") != secret_name(replace(BUNDLE, digest="0" * 64), "campus")
    assert sum(map(len, BUNDLE.files.values())) < 2**20 / 2


def test_the_delivered_click_runs_on_every_python_that_the_client_does():
    assert "3.10" in SpecifierSet(metadata("click")["Requires-Python"])


@pytest.mark.parametrize(
    ("path", "kind", "read_only", "added"),
    [
        ("/home/jovyan", "persistentVolumeClaim", False, {FOLDER, COMMAND, JUPYTER_CONFIG}),
        ("/usr/local/etc/jupyter/jupyter_config.json", "secret", True, {FOLDER, COMMAND, JUPYTER_CONFIG}),
        ("/var/run", "emptyDir", False, {FOLDER, COMMAND, JUPYTER_CONFIG}),
        (JUPYTER_CONFIG, "secret", True, {FOLDER, COMMAND}),
        ("/usr/local/", "nfs", False, {FOLDER, COMMAND}),
        ("/bin/gpuspawner", "configMap", False, {FOLDER, JUPYTER_CONFIG}),
        ("/usr", "hostPath", True, set()),
        ("/var/run", "emptyDir", True, set()),
        (FOLDER, "emptyDir", False, set()),
    ],
)
def test_the_sites_own_mounts_win(path, kind, read_only, added):
    mount = {"name": "site", "mountPath": path, "readOnly": read_only}
    containers = [{"volumeMounts": [mount]}, {"name": "sidecar"}]
    pod = {"metadata": {}, "spec": {"containers": containers, "volumes": [{"name": "site", kind: {}}]}}
    before = deepcopy(pod)

    add_client(pod, BUNDLE, "campus")

    assert {mount["mountPath"] for mount in containers[0]["volumeMounts"]} == {path} | added
    assert containers[1] == {"name": "sidecar"}
    assert (pod == before) == (not added)


@pytest.fixture
def root(tmp_path):
    """What the mounts amount to, under a folder."""
    for path, content in BUNDLE.files.items():
        write(tmp_path / "run" / path, content)
    for path, text in {
        "bin/gpuspawner": BUNDLE.command,
        "etc/jupyter_config.py": BUNDLE.jupyter_config,
    }.items():
        write(tmp_path / path, text.replace(FOLDER, str(tmp_path / "run")))
    return tmp_path


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    path.chmod(0o755)


@pytest.fixture
def packages(root):
    """The packages folder of an empty environment, `env`."""
    venv.create(root / "env", symlinks=True)
    return next(root.glob("env/lib/python*/site-packages"))


def command(root, folders, *arguments, **variables):
    path = ":".join(str(root / folder) for folder in folders)
    env = {"PATH": path, "CONDA_DIR": str(root / "no-conda"), **variables}
    return subprocess.run(["gpuspawner", *arguments], env=env, cwd=root, capture_output=True, text=True)


def test_every_command_needs_only_python_and_ignores_the_users_packages(root, packages):
    for folder in (packages, root, root / "mine"):
        write(folder / "click.py", "raise SystemExit('the wrong click')")
    run = partial(command, root, ["env/bin", "bin"], PYTHONPATH=str(root / "mine"))

    names = [line.split()[0] for line in run("--help").stdout.partition("Commands:\n")[2].splitlines()]

    assert (
        " ".join(names)
        == "gpu-check grant jobs keep maintenance pause reserve resume run shell status switch usage"
    )
    for name in names:
        done = run(name, "--help")
        assert done.stdout.startswith(f"Usage: gpuspawner {name}"), done.stderr


def test_the_command_passes_over_a_python_that_is_too_old(root, packages):
    pretence = "import sys; sys.version_info = (3, 9, 0); exec(sys.argv[2])"
    write(root / "old/python3", f'#!/bin/sh\nexec {sys.executable} -c "{pretence}" "$@"\n')

    refused = command(root, ["old", "bin"], "--version")
    assert (refused.returncode, refused.stderr.count("\n")) == (127, 1)
    assert "needs Python 3.10 or newer" in refused.stderr
    assert command(root, ["bin"], "--version").stderr == refused.stderr

    python = root / "env/bin/python3"
    (root / "other").mkdir()
    (root / "other/python3.12").symlink_to(python.resolve())
    for folders, variables in [
        (["old", "bin", "other"], {}),
        (["old", "bin"], {"GPUSPAWNER_PYTHON": str(python)}),
        (["old", "bin"], {"CONDA_DIR": str(root / "env")}),
    ]:
        assert command(root, folders, "--version", **variables).stdout.startswith("gpuspawner, version")


def test_an_installed_command_wins(root, packages):
    write(root / "later/gpuspawner", '#!/bin/sh\necho "later $1"')
    (root / "link").symlink_to("bin")  # as /bin is to /usr/bin
    assert command(root, ["bin", "link", "later"], "two words").stdout == "later two words\n"

    write(root / "wrapper/gpuspawner", f'#!/bin/sh\nexec {root}/bin/gpuspawner "$@"')
    write(packages / "gpuspawner_client/cli.py", "def main(prog_name): print('installed')")
    assert command(root, ["wrapper", "env/bin", "bin"]).stdout == "installed\n"
    write(packages / "gpuspawner/cli.py", "def main(prog_name): print('whole')")
    assert command(root, ["env/bin", "bin"]).stdout == "whole\n"


def test_the_command_says_when_the_secret_is_missing(root, packages):
    shutil.rmtree(root / "run")
    done = command(root, ["env/bin", "bin"], "status")
    assert (done.returncode, "tell your administrator" in done.stderr) == (127, True)


SERVER = """
import json, sys
sys.modules["rfc3987_syntax"] = None  # optional, and slow to import
from jupyterhub import singleuser
from jupyterlab_server.config import get_federated_extensions
path, arguments = list(sys.path), ["--ServerApp.reraise_server_extension_failures=True"]
if hasattr(singleuser, "SingleUserNotebookApp"):
    (app := singleuser.SingleUserNotebookApp.instance()).initialize(arguments)
else:
    from jupyterhub.singleuser.extension import JupyterHubSingleUser
    app = JupyterHubSingleUser.initialize_server(arguments)
lab = app.extension_manager.extension_points["lab"].app
items = get_federated_extensions(lab.labextensions_path)
assert "the-images-own" in items
ours = app.extension_manager.extensions.get("jupyterlab_gpuspawner")
routes = [rule for host in app.web_app.default_router.rules for rule in getattr(host.target, "rules", ())]
print(json.dumps({
    "module": ours and ours.module and ours.module.__file__,
    "routes": sum("gpuspawner/status" in rule.matcher.regex.pattern for rule in routes),
    "item": items.get("jupyterlab-gpuspawner", {}).get("ext_dir"),
    "path_is_kept": path == sys.path,
}))
"""
NOTHING = {"module": None, "routes": 0, "item": None, "path_is_kept": True}


@pytest.fixture
def hub_url():
    """A starting server asks its hub for its version."""

    class Version(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Version) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{hub.server_port}/hub/api"
        hub.shutdown()


@pytest.fixture
def server(root, packages, hub_url):
    """Sets up a notebook server in an environment that has JupyterLab and nothing of ours."""
    # The borrowed folder's own .pth files, which name the checkout, are not read.
    write(packages / "borrowed.pth", sysconfig.get_path("purelib"))
    enable(root / "env/etc/jupyter", jupyterlab=True)
    own = {"name": "the-images-own", "version": "1.0.0"}
    write(root / "env/share/jupyter/labextensions/own/package.json", json.dumps(own))

    def start(**variables):
        env = {
            "HOME": str(root / "home"),
            "JUPYTER_CONFIG_PATH": str(root / "etc"),
            "JUPYTERHUB_SERVICE_URL": "http://127.0.0.1:0/user/ada/",
            "JUPYTERHUB_API_TOKEN": "unused",
            "JUPYTERHUB_API_URL": hub_url,
            "JUPYTERHUB_CLIENT_ID": "jupyterhub-user-ada",
            "TRAITLETS_APPLICATION_RAISE_CONFIG_FILE_ERROR": "1",
            "PATH": os.defpath,
            **variables,
        }
        (root / "home").mkdir(exist_ok=True)
        line = [root / "env/bin/python", "-c", SERVER]
        done = subprocess.run(line, env=env, cwd=root / "home", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.replace(f"{root}/", ""))

    return start


def enable(folder, **extensions):
    settings = json.dumps({"ServerApp": {"jpserver_extensions": extensions}})
    write(folder / "jupyter_server_config.d" / f"{min(extensions)}.json", settings)


@pytest.mark.parametrize("mode", ["1", "0"], ids=["extension", "subclass"])
def test_a_server_loads_the_extension_whatever_else_is_configured(root, server, mode):
    write(root / "etc/jupyter_server_config.py", "c.ServerApp.jpserver_extensions = {'jupyterlab': True}")
    assert server(JUPYTERHUB_DISABLE_USER_CONFIG="1", JUPYTERHUB_SINGLEUSER_EXTENSION=mode) == {
        "module": f"run/client.zip/{EXTENSION}/__init__.py",
        "routes": 1,
        "item": "run/labextensions",
        "path_is_kept": True,
    }


def test_an_installed_extension_wins(root, packages, server):
    # Without gpuspawner_kernel, so this also shows that a server starts although it cannot be paused.
    shutil.copytree(Path(__file__).parents[2] / "client" / EXTENSION, packages / EXTENSION)
    enable(root / "env/etc/jupyter", **{EXTENSION: True})
    module = str((packages / EXTENSION / "__init__.py").relative_to(root))
    assert server() == NOTHING | {"module": module, "routes": 1}


def test_a_user_can_disable_the_extension(root, server):
    enable(root / "home/.jupyter", **{EXTENSION: False})
    assert server() == NOTHING


def test_a_server_starts_although_the_extension_cannot_be_loaded(root, server):
    (root / "run/client.zip").unlink()
    assert server() == NOTHING
