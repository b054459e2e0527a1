"""Builds the project's images on local stand-ins for their bases, so that no image registry is needed."""

import io
import json
import os
import shutil
import sys
import tarfile
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from images.build import pip_secrets

from . import ROOT, Z2JH, host, programs, run

STANDINS = ROOT / "tests" / "e2e" / "standins"
DEBIAN_EXTRAS = "ca-certificates,netbase,tini"
# What each stand-in gets from conda-forge, and where.
CONDA = {
    "hub": ("/usr/local", ["python=3.12", "pip"]),
    "notebook": ("/opt/conda", ["python=3.13", "pip", "conda", "mamba"]),
    "proxy": ("/usr/local", ["configurable-http-proxy"]),
    "z2jh-tools": ("/usr/local", ["kubernetes-server=1.30", "kubernetes-client=1.30"]),
}


# Nothing here uses these, and each file is copied several times on its way to the node.
UNUSED = ["include", "lib/node_modules/npm", "lib/libpython*", "lib/t[ck]*", "share/man", "share/terminfo"]


@dataclass(frozen=True)
class Images:
    """Every image on the node. None can be pulled, so none is tagged `latest`."""

    hub: str = "localhost/gpuspawner-hub:e2e"
    notebook: str = "localhost/gpuspawner-pytorch-cuda12:e2e"
    # Plain Jupyter, with nothing of ours, under the name by which the hub knows it.
    notebook_base: str = "quay.io/jupyter/pytorch-notebook:cuda12-hub-5.5.0"
    hub_base: str = "localhost/hub-base:e2e"
    proxy: str = "localhost/proxy:e2e"
    pause: str = "localhost/pause:e2e"
    z2jh_tools: str = "localhost/z2jh-tools:e2e"  # only for the real chart


def add_name(image: str, name: str) -> None:
    """Make an image on the node answer to another name too."""
    run("ctr", "--namespace=k8s.io", "images", "tag", "--force", image, name)


def _add_base(archive: Path, base: str, name: str) -> None:
    """List an image's base in its archive too, which has all the layers already."""
    config = json.loads(run("buildah", "inspect", "--type=image", base))["Config"]
    with tarfile.open(archive) as tar:
        (image,) = json.load(tar.extractfile("manifest.json"))
    layers = image["Layers"][: len(json.loads(config)["rootfs"]["diff_ids"])]
    manifest = [image, {"Config": "base.json", "RepoTags": [name], "Layers": layers}]
    with tarfile.open(archive, "a") as tar:  # of two files with one name, the later counts
        for path, text in {"base.json": config, "manifest.json": json.dumps(manifest)}.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(content := text.encode())
            tar.addfile(entry, io.BytesIO(content))


class Builder:
    """Keeps what does not depend on the project's code in the cache, named for what it is made from."""

    def __init__(self, cache: Path, scratch: Path) -> None:
        self.scratch = scratch
        self.release, self.mirror = host.apt_source()
        self.debian = f"localhost/debian:{programs.fingerprint(self.release, DEBIAN_EXTRAS)}"
        # A store of our own leaves the machine's images alone, and goes when the cache does.
        (cache / "storage.conf").write_text(
            '[storage]\ndriver = "overlay"\n'
            f"graphroot = {json.dumps(str(cache / 'storage'))}\n"
            'runroot = "/run/gpuspawner-e2e"\n'
            '[storage.options.overlay]\nskip_mount_home = "true"\n'
        )
        os.environ.update(
            host.pip_variables(),
            CONTAINERS_STORAGE_CONF=str(cache / "storage.conf"),
            BUILDAH_ISOLATION="chroot",
            TMPDIR=str(scratch),
        )

    def export_all(self, folder: Path) -> None:
        """Write archives of every image into `folder`."""
        names = Images()
        run("buildah", "rm", "--all")  # what an interrupted build left
        self.cached = run("buildah", "images", "--format", "{{.Name}}:{{.Tag}}").split()

        def export(image: str, name: str) -> Path:
            archive = folder / f"{name.removeprefix('localhost/').partition(':')[0]}.tar"
            run("buildah", "push", "--quiet", image, f"docker-archive:{archive}:{name}")
            return archive

        def plain(standin: str, name: str) -> None:
            export(self._standin(standin, debian), name)

        def ours(standin: str, target: str, name: str, base_name: str) -> None:
            base = self._standin(standin, debian)
            build = [sys.executable, str(ROOT / "images" / "build.py"), target]
            run(*build, "--engine", "buildah", "--base", base, "--tag", "e2e")
            _add_base(export(name, name), base, base_name)

        with ThreadPoolExecutor(5) as pool:
            debian = pool.submit(self._debian)
            jobs = [
                pool.submit(ours, "notebook", "pytorch-cuda12", names.notebook, names.notebook_base),
                pool.submit(ours, "hub", "hub", names.hub, names.hub_base),
                pool.submit(plain, "proxy", names.proxy),
                pool.submit(plain, "pause", names.pause),
            ]
            if Z2JH:
                jobs.append(pool.submit(plain, "z2jh-tools", names.z2jh_tools))
            for job in jobs:
                job.result()
        run("buildah", "rmi", names.hub, names.notebook)

    def _debian(self) -> str:
        if self.debian not in self.cached:
            root = self.scratch / "debian"
            options = ["--variant=minbase", f"--include={DEBIAN_EXTRAS}"]
            run("debootstrap", *options, self.release, root, self.mirror)
            for unused in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"):
                shutil.rmtree(root / unused)
            container = run("buildah", "from", "scratch").strip()
            run("buildah", "add", container, root, "/")
            run("buildah", "config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
            run("buildah", "commit", "--rm", container, self.debian)
        return self.debian

    def _standin(self, name: str, debian: Future[str]) -> str:
        dockerfile = STANDINS / f"{name}.Dockerfile"
        tag = programs.fingerprint(self.debian, dockerfile.read_text(), repr(CONDA.get(name)))
        image = f"localhost/standin-{name}:{tag}"
        if image not in self.cached:
            context = Path(tempfile.mkdtemp(dir=self.scratch))
            if name in CONDA:
                runs_at, specs = CONDA[name]
                programs.install(specs, context / "prefix", runs_at)
                for path in [path for pattern in UNUSED for path in (context / "prefix").glob(pattern)]:
                    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
                options = ["--build-arg", f"BASE_IMAGE={debian.result()}", *pip_secrets(context)]
            else:
                shutil.copy(shutil.which("busybox") or "", context / "busybox")
                options = []
            run("buildah", "build", "--file", dockerfile, "--tag", image, *options, context)
        return image
