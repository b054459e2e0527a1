"""Visit homes, and manage them with `gpuspawner volumes`."""

import json
import re
import shlex

from .forking import run_module
from .manifests import claims_of, home_of
from .waiting import wait_for

CPU = {"profile": "cpu"}
BRIEFLY = {"homes": {"keep_for": "1s"}}


def visit(hub, user, server="", options=CPU):
    """Start and stop a server, and return the claim that it had."""
    result = hub.spawn(user, options, server)
    assert result.ready, result.message
    name = home_of(hub, user, server)
    hub.stop(user, server)
    return name


def volumes(hub, *args):
    return run_module("gpuspawner", "volumes", *args, env={"KUBECONFIG": str(hub.kubeconfig)})


def do_as_told(hub, message):
    result = volumes(hub, *shlex.split(re.search("`gpuspawner volumes (.*)`", message)[1]))
    assert result.returncode == 0, result.stderr


def delete_user(hub, name):
    assert hub.api("DELETE", f"users/{name}").status_code == 204


def row(hub, name):
    rows = json.loads(volumes(hub, "--json", "-n", hub.namespace).stdout)
    return next(row for row in rows if row["claim"] == name)


def adopt(hub, *args):
    return volumes(hub, "adopt", *args, "-n", hub.namespace)


def until_deleted(hub, *names):
    wait_for(lambda: not claims_of(hub).keys() & names, what=f"{names} to be deleted")


def give(hub, *args):
    return volumes(hub, "give", *args, "-n", hub.namespace)


def listed(hub, token=None):
    """The rows of the Homes tab, by home."""
    return {one["home"]: one for one in hub.api("GET", "gpu/homes", token).json()["homes"]}


def measure(hub, user, used_gb, total_gb=10, server="", **more):
    """Report as the user's server would, which a stub does not."""
    sizes = {"total": total_gb, "used": used_gb, "free": total_gb - used_gb}
    body = {name: int(size * 2**30) for name, size in sizes.items()}
    return hub.api("POST", f"gpu/homes/measurements?server={server}", hub.token(user), json=body | more)
