"""A hub that Helm installed, by each of the two routes in docs/admin/install.md."""

import json
import secrets
from pathlib import Path

from kubernetes.client import CoreV1Api

from tests.support import wait_for
from tests.support.client import HubClient
from tests.support.cluster import connect
from tests.support.manifests import pod_of

from . import charts
from .harness.daemons import KUBECONFIG
from .harness.images import Images
from .harness.namespace import Namespace

# Not the default, so that nothing can rely on an account called "hub".
PREFIX = "lab"


class InstalledHub(HubClient):
    """`release` is the one that holds the add-on."""

    release: str
    prefix = f"{PREFIX}-"  # of the names of the hub's objects

    def __init__(self, space: Namespace, folder: Path) -> None:
        self.space, self.folder, self.namespace = space, folder, space.name
        self.core = CoreV1Api(connect(KUBECONFIG))
        self.admin_token, self.password = secrets.token_hex(16), secrets.token_hex(16)

    def apply(self, values: dict) -> None:
        """Install or upgrade, with these as the add-on's values."""
        raise NotImplementedError

    def own_values(self, hub_image: str) -> dict:
        """The admin's zero-to-jupyterhub values, without the parts that test_z2jh_defaults.py covers."""
        return {
            "fullnameOverride": PREFIX,
            "hub": {
                "image": charts.image_values(hub_image),
                "services": {"tests": {"admin": True, "apiToken": self.admin_token}},
                "extraConfig": {
                    "mine": "c.KubeSpawner.environment = {'MINE': 'kept'}",
                    "zzz-after-ours": "c.JupyterHub.load_roles = [role for role in c.JupyterHub.get('load_roles', []) if 'culler' in role['name']]",
                },
                "config": {
                    "Spawner": {"http_timeout": 120},
                    "DummyAuthenticator": {"password": self.password},
                    "GPUSpawner": {"utilisation_interval": 2},
                },
            },
            "proxy": {"chp": {"image": charts.image_values(Images.proxy)}},
            "singleuser": {
                "image": charts.image_values(Images.notebook_base),
                "cloudMetadata": {"blockWithIptables": False},
            },
            "scheduling": {"userScheduler": {"enabled": False}},
            "prePuller": {"hook": {"enabled": False}, "continuous": {"enabled": False}},
        }

    def upgrade(self, release: str, chart: Path, values: dict, *first: str | Path) -> str:
        arguments = ["upgrade", "--install", release, chart, *first, "--values=-"]
        return self.space.helm(*arguments, input=json.dumps(values))

    def wait_until_up(self) -> None:
        for part in ("proxy", "hub"):
            self.space.kubectl("rollout", "status", f"deployment/{self.prefix}{part}", "--timeout=150s")
        self.url = "http://" + self.space.get("service", f"{self.prefix}proxy-public")["spec"]["clusterIP"]

        def answers() -> bool:
            try:
                return self.api("GET", "users", timeout=3).ok
            except OSError:
                return False

        wait_for(answers, 60, "the hub to answer through its proxy")

    def restart(self) -> None:
        self.space.kubectl("rollout", "restart", f"deployment/{self.prefix}hub")
        self.wait_until_up()

    def kill(self) -> None:
        """`kill -9` the hub, and wait until the kubelet has started it again."""

        def container() -> dict:
            return self.hub_pod()["status"]["containerStatuses"][0]

        before = container()["restartCount"]
        self.space.attempt(
            self.hub_pod()["metadata"]["name"], "sh", "-c", "kill -9 $(cat /proc/1/task/1/children)"
        )
        wait_for(lambda: container()["restartCount"] > before, what="the hub to be started again")
        self.wait_until_up()

    def hub_pod(self) -> dict:
        pods = [pod for pod in self.pods() if pod["metadata"].get("labels", {}).get("component") == "hub"]
        (pod,) = (pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
        return pod

    def log(self) -> str:
        return self.space.kubectl("logs", f"deployment/{self.prefix}hub")

    def start(self, **requests: dict | None) -> None:
        """Start these users' servers side by side."""
        for user, options in requests.items():
            assert self.begin_spawn(user, options).ok
        for user in requests:
            spawn = self.follow(user)
            assert spawn.ready, spawn.message

    def shell(self, user: str, script: str) -> str:
        return self.space.shell(pod_of(self, user)["metadata"]["name"], script)

    def progress_until(self, user: str, words: str) -> str:
        """The first message with these words, or else the last. The spawn may still be under way."""
        message = ""
        with self.api("GET", f"users/{user}/server/progress", stream=True) as response:
            for line in response.iter_lines():
                if line.startswith(b"data:") and words in (message := json.loads(line[5:])["message"]):
                    break
        return message

    def stop_all(self) -> None:
        users = [user["name"] for user in self.api("GET", "users", params={"state": "active"}).json()]
        for user in users:
            self.stop(user)
        wait_for(lambda: not any(pod_of(self, user) for user in users), 60, "the servers' pods to go")


class ExistingHub(InstalledHub):
    """A stock hub, to which the add-on comes later."""

    release = "gpuspawner"

    def install_stock(self) -> None:
        self.chart = charts.hub_chart(self.folder)
        self.upgrade("campus", self.chart, self.own_values(Images.hub_base))
        self.wait_until_up()

    def apply(self, values: dict) -> None:
        hub = {"serviceAccount": f"{self.prefix}hub", "image": charts.image_values(Images.hub)}
        self.notes = self.upgrade(self.release, charts.ADD_ON, {"hub": hub, **values})

    def plug_in(self) -> None:
        self.upgrade("campus", self.chart, self.own_values(Images.hub), "--values", charts.Z2JH_VALUES)
        self.wait_until_up()

    def unplug(self) -> None:
        self.upgrade("campus", self.chart, self.own_values(Images.hub_base))
        self.wait_until_up()


class NewHub(InstalledHub):
    """The umbrella chart."""

    release = "campus"

    def __init__(self, space: Namespace, folder: Path) -> None:
        super().__init__(space, folder)
        self.chart = charts.umbrella_chart(folder)

    def apply(self, values: dict) -> None:
        both = {"jupyterhub": self.own_values(Images.hub), "gpuspawner": values}
        self.notes = self.upgrade(self.release, self.chart, both)

    def install(self, values: dict) -> None:
        self.apply(values)
        assert "--reuse-values" in self.notes
        self.space.helm("upgrade", self.release, self.chart, "--reuse-values")
        self.wait_until_up()
