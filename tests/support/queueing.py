"""Helpers for tests of the queue and the ledger."""

from datetime import UTC, datetime, timedelta

from .forking import run_module
from .manifests import pod_of
from .waiting import wait_for


def queue(hub, token=None):
    response = hub.api("GET", "gpu/queue", token)
    assert response.ok, response.text
    return response.json()


def line(hub):
    """Who waits, in order."""
    return [waiter["user"] for waiter in queue(hub)["waiting"] if waiter["place"]]


def join(hub, user, options, server=""):
    """Begin a spawn that has to wait, and return its entry once it is in line."""
    assert hub.begin_spawn(user, options, server).ok
    return wait_for(lambda: entry(hub, user, server), what=f"{user} to be in line")


def entry(hub, user, server=""):
    return next((w for w in queue(hub)["waiting"] if (w["user"], w["server"]) == (user, server)), None)


def until_ready(hub, user, server=""):
    wait_for(lambda: hub.server(user, server).get("ready"), what=f"{user}'s server to be ready")


def until_the_keeper_has_asked(hub, times):
    """For its duties, from now on. It has carried out all but the last answer."""
    seen = set()
    wait_for(lambda: seen.add(hub.api("GET", "gpu/keeper").json()["seen_at"]) or len(seen) > times)


def usage(hub, token=None, **query):
    response = hub.api("GET", "gpu/usage", token, params=query)
    return response.json()["rows"] if response.ok else None


def ended_leases(hub, user):
    """The user's leases in the ledger, oldest first, or none until all of them have ended."""
    rows = sorted(usage(hub, by="lease", user=user), key=lambda row: row["start"])
    is_over = all(row["end"] and datetime.fromisoformat(row["end"]) <= datetime.now(UTC) for row in rows)
    return rows if is_over else []


def backdate(hub, user, minutes, server=""):
    """Make a running pod look as if it had started earlier."""
    name = pod_of(hub, user, server)["metadata"]["name"]
    start = (datetime.now(UTC) - timedelta(minutes=minutes)).strftime("%Y-%m-%dT%H:%M:%SZ")
    hub.core.patch_namespaced_pod_status(name, hub.namespace, {"status": {"startTime": start}})
    wait_for(lambda: any(row["since"] == start for row in queue(hub)["running"]))


def cli(hub, token, *args):
    env = {"JUPYTERHUB_API_URL": f"{hub.url}/hub/api", "JUPYTERHUB_API_TOKEN": token}
    return run_module("gpuspawner", *args, env=env)
