"""The project's two Dockerfiles, built on stand-ins for their bases."""

import json

import pytest

KERNEL_PREFIX = """
from jupyter_client.manager import run_kernel
with run_kernel(kernel_name="project") as kernel:
    kernel.execute_interactive("import sys, mine; print(sys.prefix, mine.ANSWER)", timeout=60)
"""


@pytest.fixture(scope="module", autouse=True)
def _pods(namespace, images):
    for claim in ("alice", "bob"):
        namespace.create_claim(claim)
    namespace.create_pod("hub", images.hub)
    namespace.create_pod("notebook", images.notebook, home="bob")
    namespace.wait_ready("hub", "notebook")


def packages(listing):
    return dict(line.split("==") for line in listing.split())


@pytest.mark.parametrize("pod", ["hub", "notebook"])
def test_the_image_runs_as_an_ordinary_user(namespace, pod):
    assert namespace.shell(pod, "id -u") == "1000"


@pytest.mark.parametrize("pod", ["hub", "notebook"])
def test_the_build_leaves_no_source_or_mirror_settings_behind(namespace, pod):
    leftovers = (
        'for path in /tmp/source /etc/pip.conf /run/secrets/pip-cert; do [ ! -s "$path" ] || echo $path; done'
    )
    assert namespace.shell(pod, leftovers) == ""


def test_the_hub_image_changes_no_package_of_its_base(namespace, images):
    listing = ["python3", "-m", "pip", "list", "--format=freeze", "--disable-pip-version-check"]
    namespace.kubectl("run", "base", f"--image={images.hub_base}", "--", "sleep", "3600")
    namespace.wait_ready("base")
    before, after = (packages(namespace.kubectl("exec", pod, "--", *listing)) for pod in ("base", "hub"))

    assert (after["jupyterhub"], after["jupyterhub-kubespawner"]) == ("5.5.0", "7.0.0")
    assert before.items() <= after.items()
    assert "gpuspawner" in after


def test_the_notebook_image_has_both_extensions_and_no_kubernetes_library(namespace):
    extensions = namespace.shell("notebook", "jupyter labextension list 2>&1")
    for name in ("nvdashboard", "jupyterlab-gpuspawner"):
        assert any(name in line and "OK" in line for line in extensions.splitlines())
    halves = namespace.shell("notebook", "jupyter server extension list 2>&1")
    for name in ("jupyterlab_gpuspawner", "jupyter_server_proxy"):
        assert any(name in line and "OK" in line for line in halves.splitlines())
    assert "kube" not in namespace.shell("notebook", "python3 -m pip list --format=freeze")


def test_gpu_check_fails_in_a_pod_that_has_a_grant_but_no_driver(namespace, images):
    namespace.create_pod("granted", images.notebook, gpus=1)
    namespace.wait_ready("granted")
    result = namespace.attempt("granted", "gpuspawner", "gpu-check")

    assert result.returncode == 1
    assert "runtime class" in result.stdout


def test_gpu_check_tells_a_cpu_server_to_choose_a_gpu_profile(namespace):
    command = ["env", "NVIDIA_VISIBLE_DEVICES=void", "gpuspawner", "gpu-check", "--json"]
    result = namespace.attempt("notebook", *command)

    assert result.returncode == 1
    assert [problem["code"] for problem in json.loads(result.stdout)["problems"]] == ["no-gpu-requested"]


def test_environments_and_kernels_in_a_home_survive_a_restart(namespace, images):
    namespace.create_pod("alice", images.notebook, home="alice")
    namespace.wait_ready("alice")
    # Nothing can be downloaded here, so the venv borrows ipykernel and the conda environments are empty.
    namespace.shell(
        "alice",
        """
        python -m venv --system-site-packages --without-pip ~/envs/project
        echo 'ANSWER = 42' > $(echo ~/envs/project/lib/python*/site-packages)/mine.py
        ~/envs/project/bin/python -m ipykernel install --user --name project
        conda create --yes --offline --name by-conda
        mamba create --yes --offline --name by-mamba
        touch /opt/conda/outside-the-home
        """,
    )
    namespace.kubectl("delete", "pod", "alice")
    namespace.create_pod("alice", images.notebook, home="alice")
    namespace.wait_ready("alice")

    assert namespace.attempt("alice", "test", "-e", "/opt/conda/outside-the-home").returncode == 1
    kernel = namespace.kubectl("exec", "alice", "--", "python", "-c", KERNEL_PREFIX)
    assert kernel.split() == ["/home/jovyan/envs/project", "42"]
    assert namespace.shell("alice", "ls ~/.conda/envs").split() == ["by-conda", "by-mamba"]
    assert namespace.attempt("notebook", "test", "-e", "/home/jovyan/envs").returncode == 1
