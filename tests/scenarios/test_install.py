"""Both packages install outside their checkout, and the demo runs from there."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

import pytest

from tests.support.client import new_session

CHECKOUT = Path(__file__).parents[2]
RESEARCHERS = {
    "gpu-check",
    "grant",
    "jobs",
    "keep",
    "maintenance",
    "pause",
    "reserve",
    "resume",
    "run",
    "shell",
    "status",
    "switch",
    "usage",
}
FOR_JUPYTER = [
    "share/jupyter/labextensions/jupyterlab-gpuspawner/lib/plugin.js",
    "etc/jupyter/jupyter_server_config.d/jupyterlab_gpuspawner.json",
]


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of what the package is built from, uncommitted edits included."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("gpuspawner", "client"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    return folder


def wheel(source, folder):
    run(sys.executable, "-m", "build", "--outdir", folder, cwd=source)  # by way of an sdist
    [built] = folder.glob("*.whl")
    return built


def git_url(source, folder):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Everything"]):
        run("git", *settings, *step, cwd=source)
    return f"git+{source.as_uri()}"


def commands_in(environment):
    listing = run(environment / "bin/gpuspawner", "--help", cwd=environment).partition("Commands:\n")[2]
    return {line.split()[0] for line in listing.splitlines()}


def test_the_client_installs_alone_and_brings_only_click_and_cloudpickle(source, tmp_path):
    venv.create(environment := tmp_path / "venv", symlinks=True)
    pip = partial(run, sys.executable, "-m", "pip", "--python", environment / "bin/python", cwd=tmp_path)

    pip("install", "--no-compile", source / "client")

    assert "No broken requirements" in pip("check")
    assert {line.split("==")[0] for line in pip("list", "--format=freeze").split()} == {
        "click",
        "cloudpickle",
        "gpuspawner-client",
    }
    assert commands_in(environment) == RESEARCHERS
    assert all((environment / path).exists() for path in FOR_JUPYTER)


def install(requirement, environment):
    """Returns what is then in the environment, with the hash of each file that does not depend on its place."""
    venv.create(environment, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python"]
    run(*pip, "install", "--no-deps", "--no-compile", requirement, cwd=environment)
    [installed] = distributions(path=list(map(str, environment.glob("lib/python*/site-packages"))))
    local = ("gpuspawner", "direct_url.json")
    return {str(file): file.name not in local and file.hash and file.hash.value for file in installed.files}


def test_a_wheel_and_a_git_url_install_the_same_and_the_demo_runs_from_it(source, tmp_path, demo):
    environment = tmp_path / "venv"
    python = environment / "bin" / "python"
    files = install(wheel(source, tmp_path), environment)
    assert install(git_url(source, tmp_path), tmp_path / "from-git") == files
    # Borrow the dependencies. Their folder's own .pth files, which name the checkout, are not read.
    [packages] = environment.glob("lib/python*/site-packages")
    borrowed = dict.fromkeys(sysconfig.get_path(name) for name in ("purelib", "platlib"))
    (packages / "dependencies.pth").write_text("\n".join(borrowed))
    (environment / "share/jupyter/lab").symlink_to(Path(sysconfig.get_path("data"), "share/jupyter/lab"))
    for name in ("gpuspawner", "gpuspawner_client"):
        found = run(python, "-c", f"import {name}; print({name}.__file__)", cwd=tmp_path)
        assert Path(found.strip()).is_relative_to(packages)
    [installed] = distributions(path=[str(packages)])
    assert not any(name.startswith("gpuspawner") for name in installed.requires)  # no index has any
    assert commands_in(environment) == RESEARCHERS | {"check", "demo", "doctor", "inventory", "volumes"}
    assert all((environment / path).exists() for path in FOR_JUPYTER)

    hub = demo("--stub-servers", command=[environment / "bin" / "gpuspawner"])
    form = hub.login("alice").get(f"{hub.url}/hub/spawn")
    assert form.status_code == 200
    assert "A100" in form.text
    assert hub.spawn("alice").ready
    assert new_session().get(f"{hub.url}/user/alice/").status_code == 200
