"""images/build.py, with scripts that record their arguments in place of the container engines."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from images.build import IMAGES

FOLDER = Path(__file__).parents[2] / "images"


@pytest.fixture
def engine(tmp_path):
    def install(name, fails_at="nothing"):
        script = f'#!/bin/sh\necho {name} "$@" >> "{tmp_path}/calls"\necho noise\n[ "$1" != {fails_at} ]\n'
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)

    return install


@pytest.fixture
def build(tmp_path):
    def run(arguments="", **variables):
        command = [sys.executable, FOLDER / "build.py", *shlex.split(arguments)]
        result = subprocess.run(
            command, env={"PATH": str(tmp_path), **variables}, capture_output=True, text=True
        )
        calls = (tmp_path / "calls").read_text() if (tmp_path / "calls").exists() else ""
        result.calls = [call for call in calls.splitlines() if not call.endswith(" info")]
        return result

    return run


def test_pushed_images_come_with_values_to_paste(engine, build):
    engine("docker")
    result = build("hub pytorch-cuda12 --registry registry.example.org:5000/lab/ --tag 1.10 --push")

    notebook = "registry.example.org:5000/lab/gpuspawner-pytorch-cuda12:1.10"
    assert yaml.safe_load(result.stdout) == {
        "hub": {"image": {"name": "registry.example.org:5000/lab/gpuspawner-hub", "tag": "1.10"}},
        "images": [
            {
                "name": notebook,
                "display_name": "PyTorch, CUDA 12",
                "cuda": "12.8",
                "min_compute_capability": "7.5",
            }
        ],
    }
    assert [call.split()[1] for call in result.calls] == ["build", "push", "build", "push"]
    assert result.calls[-1] == f"docker push {notebook}"


def test_by_default_only_the_hub_is_built_and_nothing_is_pushed(engine, build):
    engine("buildah")
    [call] = build().calls
    assert call.startswith("buildah build") and "images/hub/Dockerfile" in call


def test_docker_without_a_daemon_is_passed_over(engine, build):
    engine("docker", fails_at="info")
    engine("podman")
    assert build().calls[0].startswith("podman build")


def test_nothing_is_claimed_about_the_cuda_of_another_base(engine, build):
    engine("docker")
    result = build("tensorflow --base example.org/mine:1 --platform linux/arm64")

    assert "BASE_IMAGE=example.org/mine:1" in result.calls[0] and "--platform linux/arm64" in result.calls[0]
    assert yaml.safe_load(result.stdout)["images"][0].keys() == {"name", "display_name"}


def test_a_mirror_reaches_the_build_but_not_its_command_line(engine, build):
    engine("docker")
    result = build(PIP_INDEX_URL="https://me:hunter2@mirror.example.org/simple")

    assert "id=pip-conf" in result.calls[0]
    assert "hunter2" not in result.calls[0] + result.stderr


def test_a_dry_run_only_shows_its_commands(engine, build):
    engine("podman")
    result = build("--dry-run --push --registry example.org")

    assert result.calls == []
    assert "+ podman push example.org/gpuspawner-hub:" in result.stderr


@pytest.mark.parametrize(("step", "advice"), [("build", "Building"), ("push", "docker login example.org")])
def test_a_failed_step_prints_no_values(engine, build, step, advice):
    engine("docker", fails_at=step)
    result = build("--push --registry example.org/lab")

    assert (result.returncode, result.stdout) == (1, "")
    assert advice in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("", "install one"),
        ("--engine podman", "podman is not installed"),
        ("pytorch", "choose from hub, pytorch-cuda12"),
        ("--push", "--push needs --registry"),
        ("hub tensorflow --base mine", "one image"),
        ("--registry https://example.org", "host and path"),
        ("--tag a:b", "--tag takes"),
    ],
)
def test_a_mistake_is_explained(build, arguments, advice):
    result = build(arguments)

    assert result.returncode != 0
    assert advice in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("name", ["hub", "pytorch-cuda12"])
def test_a_dockerfile_defaults_to_the_base_that_the_script_uses(name):
    image = IMAGES[name]
    assert f"ARG BASE_IMAGE={image.base}\n" in (FOLDER / image.folder / "Dockerfile").read_text()
