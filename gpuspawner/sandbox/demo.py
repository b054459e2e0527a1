"""Run one cluster and one hub until interrupted."""

import contextlib
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from . import SandboxError
from .api import ApiError
from .cluster import Cluster
from .credentials import write_private
from .dumps import Dump
from .folders import scratch_folder, state_folder
from .hub import Hub
from .nodes import default_nodes
from .populating import add_claims, add_placeholders
from .ports import claim_port
from .servers import CONFIG_FILES

NAMESPACE = "gpuspawner"
LONGEST_RESTART_DELAY = 30
_EXAMPLE = CONFIG_FILES / "example"


@dataclass(frozen=True)
class Options:
    """The flags of `gpuspawner demo`."""

    port: int | None
    state: Path | None
    dump: Dump | None
    policy_file: Path | None
    config_file: Path | None
    stub_servers: bool

    @property
    def is_example(self) -> bool:
        """The example's policy is written for the default nodes, and could clash with other settings."""
        return not (self.dump or self.policy_file or self.config_file)


def run(options: Options, say: Callable[[str], None]) -> NoReturn:
    """Ends only by an exception, such as KeyboardInterrupt, which stops everything on its way out."""
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        state = stack.enter_context(state_folder(options.state or scratch / "state"))
        details = state / "demo.json"
        details.unlink(missing_ok=True)
        port = claim_port(options.port) if options.port else None

        cluster = Cluster(
            state,
            scratch,
            stub_servers=options.stub_servers,
            durable=options.state is not None,
            namespace=NAMESPACE,
        )
        say("Starting Kubernetes...")
        stack.enter_context(cluster)
        _populate(cluster, options.dump or Dump(default_nodes()))

        say("Starting JupyterHub...")
        hub = Hub(
            cluster,
            state / "hub",
            NAMESPACE,
            port=port,
            policy_file=_example_policy(state / "hub") if options.is_example else options.policy_file,
            config_file=_EXAMPLE / "groups.py" if options.is_example else options.config_file,
            is_demo=True,
        )
        stack.enter_context(hub)
        stack.callback(details.unlink, missing_ok=True)
        _publish(details, cluster, hub)
        say(_welcome(hub, details, options))
        _supervise(details, cluster, hub, say)


def _example_policy(folder: Path) -> Path:
    """A copy to edit, which a later run with the same state keeps."""
    folder.mkdir(mode=0o700, exist_ok=True)
    if not (path := folder / "policy.yaml").exists():
        write_private(path, (_EXAMPLE / "policy.yaml").read_text())
    return path


def _populate(cluster: Cluster, dump: Dump) -> None:
    try:
        cluster.set_nodes(dump.nodes)
        cluster.set_devices(dump.devices)
        cluster.run(add_claims(cluster.api, dump.taken, NAMESPACE))
        cluster.run(add_placeholders(cluster.api, dump.pods, NAMESPACE))
        if dump.pools:
            provisioner = cluster.start_provisioner()
            cluster.run(provisioner.add(*dump.pools, *dump.claims))
    except ApiError as error:
        raise SandboxError(f"{error}. Correct that in the --cluster file.") from None


def _publish(details: Path, cluster: Cluster, hub: Hub) -> None:
    values = {
        "url": hub.url,
        "password": hub.password,
        "admin_token": hub.admin_token,
        "kubeconfig": str(cluster.kubeconfig),
        "namespace": hub.namespace,
        "exporter": cluster.exporter.url,
        "hub_pid": hub.pid,
    }
    write_private(details, json.dumps(values, indent=2) + "\n")


def _welcome(hub: Hub, details: Path, options: Options) -> str:
    homes = (
        "Homes are kept for the next run." if options.state else "Homes go with it; --state DIR keeps them."
    )
    example = (
        "  Groups     `vision-1` has guaranteed A100s, and `student-1` has a weekly class\n"
        f"  Policy     {hub.policy_file}\n"
    )
    return (
        "\nThe demo is ready. Its GPUs are simulated, and its notebooks all run as you.\n\n"
        f"  Open       {hub.url}\n"
        "  User name  any you like; `admin` is the hub's admin\n"
        f"  Password   {hub.password}\n\n"
        f"{example if options.is_example else ''}"
        f"  Details    {details}\n"
        f"  Hub log    {hub.log}\n\n"
        f"Ctrl-C stops it. {homes}"
    )


def _supervise(details: Path, cluster: Cluster, hub: Hub, say: Callable[[str], None]) -> NoReturn:
    """Restart a hub that dies, as a Deployment would, more slowly while it cannot start."""
    delay = 0.1
    while True:
        time.sleep(delay)
        cluster.check()
        hub.check()
        if hub.alive:
            continue
        say("The hub stopped; starting it again.")
        try:
            hub.start()
        except SandboxError as error:
            hub.stop()
            say(str(error))
            delay = min(max(1, delay * 2), LONGEST_RESTART_DELAY)
        else:
            _publish(details, cluster, hub)
            say("The hub is back.")
            delay = 0.1
