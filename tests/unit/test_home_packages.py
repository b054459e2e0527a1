"""Packages in the home, with real pip on a Python laid out as an image's is. tests/e2e has conda and a server."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pip
import pytest

from gpuspawner.hub.delivery.bundle import pack
from gpuspawner.hub.delivery.manifests import FOLDER, JUPYTER_CONFIG, PROFILE, add_client
from gpuspawner.scheduler.admission.images import is_default_image, public_images
from images.build import IMAGES
from tests.support.wheels import wheel

BUNDLE = pack()
PYTHON = "python{}.{}".format(*sys.version_info)
RUNNER = (Path(__file__).parents[2] / "gpuspawner/hub/jobs/scripts/runner.py").read_text()
PIP = "python3 -m pip --quiet install --no-index --no-compile --disable-pip-version-check"
VERSION = "python3 -c 'import tool; print(tool.VERSION)'"


def install_python(prefix):
    """One that is no venv, and has no package but pip."""
    (packages := prefix / "lib" / PYTHON / "site-packages").mkdir(parents=True)
    for path in Path(sysconfig.get_path("stdlib")).iterdir():
        if path.name not in ("site-packages", "EXTERNALLY-MANAGED"):
            (packages.parent / path.name).symlink_to(path)
    for library in Path(sys.base_prefix).glob("lib/lib*.so*"):
        (prefix / "lib" / library.name).symlink_to(library)
    (packages / "pip").symlink_to(Path(pip.__file__).parent)
    (prefix / "bin").mkdir()
    shutil.copy(Path(sys.executable).resolve(), prefix / "bin/python3")
    return packages


class Pod:
    def __init__(self, root):
        self.root, self.home = root, root / "home"
        self.base = self.home / ".local/gpuspawner" / PYTHON
        self.home.mkdir()
        (root / "home_packages.py").write_bytes(BUNDLE.files["home_packages.py"])
        self.restart()

    def restart(self):
        shutil.rmtree(self.root / "image", ignore_errors=True)
        self.packages = install_python(self.root / "image")
        (self.packages / "tool.py").write_text("VERSION = 'image'")

    def _run(self, program, *arguments):
        env = {"HOME": self.home, "PATH": f"{self.root}/image/bin:/usr/bin:/bin"}
        line = ["python3", "-c", program.replace(FOLDER, str(self.root)), *arguments]
        done = subprocess.run(
            line, env=env | {"PYTHONNOUSERSITE": "gpuspawner"}, cwd=self.home, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.split()

    def terminal(self, script):
        """A shell, started by a program that has read Jupyter's configuration."""
        server = f"import sys; sys.modules['jupyter_server'] = sys\n{BUNDLE.jupyter_config}"
        return self._run(f"{server}\nos.execvp('sh', ['sh', '-ec', sys.argv[1]])", script)

    def job(self, script):
        plan = {"log": "~/job.log", "cwd": "~", "env": {}, "attempt": 1}
        return self._run(RUNNER, json.dumps(plan), "sh", "-ec", script)


@pytest.fixture
def pod(tmp_path):
    return Pod(tmp_path)


def tool(pod, version):
    (path := pod.root / f"tool-{version}-py3-none-any.whl").write_bytes(wheel("tool", version))
    return path


def test_an_upgrade_and_its_script_outlast_a_restart_and_reach_jobs_but_no_other_python(pod):
    install_python(pod.root / "conda")
    other = f"{pod.root}/conda/bin/python3 -c 'import importlib.util as u; print(u.find_spec(\"tool\"))'"
    already_running = f"import os; os.system('{PIP} {tool(pod, '2')}'); import tool; print(tool.VERSION)"

    assert pod.terminal(f'python3 -c "{already_running}"; {other}') == ["2", "None"]
    pod.restart()
    assert pod.terminal(f"{VERSION}; command -v tool") == ["2", str(pod.base / "bin/tool")]
    pod.restart()
    assert pod.job(f"{VERSION}; tool; python3 -m pip uninstall --yes tool >/dev/null 2>&1; {VERSION}") == [
        "2",
        "2",
        "image",
    ]


def test_pip_in_a_venv_installs_there(pod):
    script = f"python3 -m venv --without-pip --system-site-packages env; . env/bin/activate; {PIP} {tool(pod, '3')}"

    assert pod.terminal(f"{script}; tool; deactivate; {VERSION}") == ["3", "image"]


def test_a_server_and_a_runner_start_whatever_the_home_holds(pod):
    for base in (pod.base, pod.home / ".local"):
        (packages := base / "lib" / PYTHON / "site-packages").mkdir(parents=True)
        for name in ("broken.pth", "usercustomize.py"):
            (packages / name).write_text("import os; os._exit(9)\n")

    assert pod.terminal("python3 -c '' || echo $?") == ["9"]
    assert pod.job("python3 -c '' || echo $?") == ["9"]


def test_only_damaged_lab_extensions_are_set_aside(pod):
    files = {
        "whole/package.json": '{"name": "whole", "version": "1"}',
        "whole/install.json": "{}",
        "@lab/cut/package.json": '{"name": "cu',
        "nameless/package.json": "[]",
    }
    folder = pod.base / "share/jupyter/labextensions"
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)

    assert pod.terminal("echo $JUPYTER_PATH") == [str(folder.parent)]
    assert {name for name in files if (folder / name).exists()} == {
        "whole/package.json",
        "whole/install.json",
    }


def test_a_login_shell_gets_back_a_path_that_was_reset_and_keeps_one_that_was_not(pod):
    (pod.root / "profile.sh").write_text(BUNDLE.profile)
    again = f"CONDA_DIR=/absent; . {pod.root}/profile.sh; echo $PATH"
    ours = f"{pod.root}/image/bin:{pod.base}/bin"

    paths = pod.terminal(f"PATH=/env:$PATH; {again}; PATH=/bin; {again}")

    assert paths == [f"/env:{ours}:/usr/bin:/bin", f"{ours}:/bin"]


def test_an_images_own_pip_settings_stay_and_a_home_that_cannot_be_written_stops_nothing(pod):
    (settings := pod.root / "image/pip.conf").write_text("[global]\n")
    assert pod.terminal(VERSION) == ["image"]
    assert settings.read_text() == "[global]\n"

    settings.unlink()
    (pod.home / ".local").touch()
    assert pod.terminal(VERSION) == ["image"]
    assert not settings.exists()


@pytest.mark.parametrize(
    ("container", "value"),
    [
        ({}, "gpuspawner"),
        ({"env": [{"name": "PYTHONNOUSERSITE", "value": "1"}]}, "1"),
        ({"env": [{"name": "PIP_USER", "value": "yes"}]}, None),
        ({"volumeMounts": [{"name": "site", "mountPath": JUPYTER_CONFIG}]}, None),  # nothing would unset it
    ],
)
def test_user_packages_are_turned_off_only_where_the_site_has_no_way_of_its_own(container, value):
    add_client({"metadata": {}, "spec": {"containers": [container]}}, BUNDLE, "campus", keep_packages=True)

    found = [variable["value"] for variable in container.get("env", ()) if "SITE" in variable["name"]]
    assert found == ([value] if value else [])
    assert PROFILE in [mount["mountPath"] for mount in container["volumeMounts"]]


def test_the_default_images_are_the_stock_ones_the_public_ones_and_those_that_we_build():
    names = [image.name for version in ("5.5.0", "6.0.0") for image in public_images(version)]
    names += [f"example.org/lab/gpuspawner-{name}:1" for name in IMAGES if name != "hub"]

    assert all(map(is_default_image, [*names, "quay.io/jupyterhub/k8s-singleuser-sample:4.4.0"]))
    assert not any(
        map(is_default_image, ["example.org/torch:1", "quay.io/jupyter/pytorch-notebook:2025-01-06"])
    )
