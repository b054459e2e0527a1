"""Build gpuspawner's images, push them if asked, and print the values that use them."""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENGINES = ("docker", "podman", "buildah")
_PATH_PART = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_REGISTRY = re.compile(rf"[a-z0-9][a-z0-9.-]*(?::\d+)?(?:/{_PATH_PART})*")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)


@dataclass(frozen=True)
class Image:
    folder: str
    base: str
    display_name: str = ""
    cuda: str | None = None
    min_compute_capability: str | None = None


_PYTORCH = "quay.io/jupyter/pytorch-notebook"
_TENSORFLOW = "quay.io/jupyter/tensorflow-notebook"
IMAGES = {
    "hub": Image("hub", "quay.io/jupyterhub/k8s-hub:4.4.0"),
    "pytorch-cuda12": Image("notebook", f"{_PYTORCH}:cuda12-2026-07-28", "PyTorch, CUDA 12", "12.8", "7.5"),
    "pytorch-cuda13": Image("notebook", f"{_PYTORCH}:cuda13-2026-07-28", "PyTorch, CUDA 13", "13.0", "7.5"),
    # Jupyter's later images have a PyTorch that dropped the P100, and then the V100.
    "pytorch-legacy": Image("notebook", f"{_PYTORCH}:cuda12-hub-5.2.1", "PyTorch, older GPUs", "12.4", "5.0"),
    "tensorflow": Image("notebook", f"{_TENSORFLOW}:cuda-2026-07-28", "TensorFlow", "12.5", "6.0"),
}


def parse(argv: list[str]) -> argparse.Namespace:
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    parser = argparse.ArgumentParser(prog="make images ARGS=", description=__doc__)
    parser.add_argument("images", nargs="*", metavar="IMAGE", help=f"{', '.join(IMAGES)} (default: hub)")
    parser.add_argument("--registry", help="where the images belong, such as registry.example.org/lab")
    parser.add_argument("--tag", default=version, help="default: %(default)s")
    parser.add_argument("--push", action="store_true", help="push to the registry; log in to it first")
    parser.add_argument("--base", help="build one image on another base")
    parser.add_argument("--platform", help="the nodes' platform if it is not this one, such as linux/amd64")
    parser.add_argument("--engine", choices=ENGINES, help="default: the first of these that works")
    parser.add_argument("--dry-run", action="store_true", help="show the commands and run none")
    options = parser.parse_intermixed_args(argv)

    options.images = list(dict.fromkeys(options.images or ["hub"]))
    if unknown := [name for name in options.images if name not in IMAGES]:
        parser.error(f"there is no image {unknown[0]!r}; choose from {', '.join(IMAGES)}")
    if options.base and len(options.images) > 1:
        parser.error("--base applies to one image; build the others separately")
    if options.push and not options.registry:
        parser.error("--push needs --registry, such as --registry registry.example.org/lab")
    options.registry = (options.registry or "localhost").rstrip("/")
    if not _REGISTRY.fullmatch(options.registry):
        parser.error("--registry takes a lower-case host and path, such as registry.example.org/lab")
    if not _TAG.fullmatch(options.tag):
        parser.error("--tag takes letters, digits, dots, dashes and underscores, such as 2026-01-31")
    return options


def find_engine() -> str:
    # Docker's client is often installed where no daemon answers, so ask each engine for its state.
    for engine in ENGINES:
        if shutil.which(engine) and subprocess.run([engine, "info"], capture_output=True).returncode == 0:
            return engine
    sys.exit("None of Docker, Podman and Buildah works here; install one, or start the Docker daemon.")


def pip_secrets(folder: Path) -> list[str]:
    """Hand this shell's package mirror to pip as build secrets, which leave no trace in the image."""
    arguments, settings = [], []
    if index := os.environ.get("PIP_INDEX_URL"):
        settings.append(f"index-url = {index}")
    if certificate := os.environ.get("PIP_CERT"):
        settings.append("cert = /run/secrets/pip-cert")
        arguments += ["--secret", f"id=pip-cert,src={certificate}"]
    if settings:
        (folder / "pip.conf").write_text("\n".join(["[global]", *settings, ""]))
        arguments += ["--secret", f"id=pip-conf,src={folder / 'pip.conf'}"]
    return arguments


def build_command(engine: str, image: Image, reference: str, extra: list[str]) -> list[str]:
    # The OCI format, which the other two default to, drops the base's SHELL and HEALTHCHECK.
    image_format = [] if engine == "docker" else ["--format", "docker"]
    return [
        *[engine, "build", *image_format, *extra],
        *["--file", str(ROOT / "images" / image.folder / "Dockerfile")],
        *["--build-arg", f"BASE_IMAGE={image.base}", "--tag", reference, str(ROOT)],
    ]


def values(built: dict[str, Image]) -> str:
    """YAML to paste, for images keyed by their references."""
    hub, notebooks = [], []
    for reference, image in built.items():
        if image.folder == "hub":
            name, _, tag = reference.rpartition(":")
            hub = ["hub:", "  image:", f"    name: {name}", f"    tag: {json.dumps(tag)}"]
            continue
        notebooks += [f"  - name: {reference}", f"    display_name: {image.display_name}"]
        if image.cuda:
            notebooks.append(f'    cuda: "{image.cuda}"')
            notebooks.append(f'    min_compute_capability: "{image.min_compute_capability}"')
        else:
            notebooks.append("    # Add cuda and min_compute_capability, which depend on your base.")
    lines = ["# In the values of your zero-to-jupyterhub release:", *hub] if hub else []
    if notebooks:
        lines += ["# In a profile of your policy:", "images:", *notebooks]
    return "\n".join(lines)


def run(command: list[str], failure: str, dry_run: bool) -> None:
    print("+", shlex.join(command), file=sys.stderr, flush=True)
    if dry_run:
        return
    try:
        # Only the values go to standard output, so that it can be saved to a file.
        subprocess.run(command, stdout=sys.stderr, env={**os.environ, "DOCKER_BUILDKIT": "1"}, check=True)
    except FileNotFoundError:
        sys.exit(f"{command[0]} is not installed; install it, or choose another with --engine.")
    except subprocess.CalledProcessError:
        sys.exit(failure)


def main(argv: list[str]) -> None:
    options = parse(argv)
    engine = options.engine or find_engine()
    built = {}
    with tempfile.TemporaryDirectory() as folder:
        extra = pip_secrets(Path(folder)) + (["--platform", options.platform] if options.platform else [])
        for name in options.images:
            image = IMAGES[name]
            if options.base not in (None, image.base):
                image = replace(image, base=options.base, cuda=None, min_compute_capability=None)
            reference = f"{options.registry}/gpuspawner-{name}:{options.tag}"
            failure = f"Building {reference} failed; the lines above say why."
            run(build_command(engine, image, reference, extra), failure, options.dry_run)
            if options.push:
                host = options.registry.partition("/")[0]
                failure = f"Pushing {reference} failed; check that `{engine} login {host}` works."
                run([engine, "push", reference], failure, options.dry_run)
            built[reference] = image
    if not options.push:
        print("Nothing was pushed; add --registry and --push for a cluster to pull these.", file=sys.stderr)
    print(values(built))


if __name__ == "__main__":
    main(sys.argv[1:])
