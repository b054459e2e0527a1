"""Has pip install into the home, for the image's own Python and for no other.

The pod starts with user packages turned off, so nothing in the home can break a server or a job's runner.
Each of those runs this file once it is up, to prepare for the programs that it will start.

The packages get a folder of their own, as a conda environment with the same Python would also see ~/.local.
"""

import os
import site
import sys
import sysconfig

MODULE = "_gpuspawner_home_packages"  # the name of this file's copy in the image
FOLDER = "~/.local/gpuspawner/python{}.{}".format(*sys.version_info)


def packages_in(base: str) -> str:
    return sysconfig.get_path("purelib", "posix_user", {"userbase": base})


def use() -> None:
    """Make the folder this Python's user base. Its .pth file calls this at every start."""
    base = os.path.expanduser(FOLDER)
    if not site.ENABLE_USER_SITE or os.environ.get("PYTHONUSERBASE") or site.getuserbase() == base:
        return
    hidden = (site.getusersitepackages(), os.path.dirname(__file__))
    site.USER_BASE, site.USER_SITE = base, packages_in(base)
    sysconfig.get_config_vars()["userbase"] = base  # where pip looks
    sys.path.insert(min(sys.path.index(folder) for folder in hidden if folder in sys.path), site.USER_SITE)
    site.addsitedir(site.USER_SITE)


def prepare() -> None:
    if sys.prefix != sys.base_prefix:  # a venv, in which pip refuses to install for a user
        return
    own, settings = sysconfig.get_path("purelib"), os.path.join(sys.prefix, "pip.conf")
    # Where pip cannot write to the image, it turns to ~/.local by itself.
    redirects = os.access(own, os.W_OK) and os.access(sys.prefix, os.W_OK)
    if redirects and os.path.exists(settings):  # the image has its own ideas
        return
    base = os.environ.get("PYTHONUSERBASE") or os.path.expanduser(FOLDER if redirects else "~/.local")
    # A kernel would not import from a folder that was missing when it started.
    os.makedirs(packages_in(base), exist_ok=True)
    if redirects:
        with open(__file__) as source:
            write(os.path.join(own, f"{MODULE}.py"), source.read())
        write(os.path.join(own, f"{MODULE}.pth"), f"import {MODULE}; {MODULE}.use()\n")
        write(settings, "[install]\nuser = true\n")  # which a venv or a conda environment does not read

    # After the image's programs, since `conda activate` puts an environment's where those were.
    programs, scripts = sysconfig.get_path("scripts"), os.path.join(base, "bin")
    path = os.environ.get("PATH", os.defpath).split(":")
    path.insert(path.index(programs) + 1 if programs in path else len(path), scripts)
    data = [os.environ.get("JUPYTER_PATH"), os.path.join(base, "share", "jupyter")]  # widgets' front ends
    os.environ.update(
        PATH=":".join(path),
        GPUSPAWNER_PATH=f"{programs}:{scripts}",
        JUPYTER_PATH=":".join(filter(None, data)),
    )


def set_damaged_extensions_aside() -> None:
    """JupyterLab's page fails on a file that pip left half written, as it does when the home is full."""
    import json  # not at every start of Python
    from pathlib import Path

    folders = [Path(base, "share/jupyter/labextensions").expanduser() for base in (FOLDER, "~/.local")]
    patterns = [f"{scope}/{name}.json" for scope in ("*", "@*/*") for name in ("package", "install")]
    for path in (path for folder in folders for pattern in patterns for path in folder.glob(pattern)):
        try:
            about = json.loads(path.read_bytes())
            if path.name == "package.json":
                _ = about["name"], about["version"]
        except (ValueError, LookupError, TypeError):
            print(f"gpuspawner: {path} is damaged; install its extension again.", file=sys.stderr)
            path.rename(f"{path}.damaged")


def write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)


if __name__ != MODULE:
    try:
        prepare()
        if "jupyter_server" in sys.modules:
            set_damaged_extensions_aside()
    except OSError as error:
        print(f"gpuspawner: What pip installs here may not be kept ({error}).", file=sys.stderr)
