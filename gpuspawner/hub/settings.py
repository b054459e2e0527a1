"""The settings that GPUSpawner adds to KubeSpawner's."""

from traitlets import Bool, Dict, Float, List, Unicode, default
from traitlets.config import LoggingConfigurable

from ..controller.sources import Sources
from ..model.annotations import hub_of_labels

_USUAL_NAMESPACES = (
    "gpu-operator nvidia-gpu-operator gpu-operator-resources dcgm-exporter monitoring "
    "kube-system gke-managed-system"
)


class Settings(LoggingConfigurable):
    common_labels: dict[str, str]  # KubeSpawner's

    policy_file = Unicode(
        config=True,
        help="""A YAML file with the profiles, limits and mounts. It is read again whenever it changes.

        A version with mistakes is logged and ignored. Try it first with `gpuspawner check`.""",
    )
    policy = Dict(config=True, help="The policy as a dictionary, instead of `policy_file`.")
    hub_name = Unicode(
        config=True,
        help="""Names this hub in the stamps on its pods and homes. Hubs in one namespace need their own.

        By default the Helm release's name, or else `jupyterhub`. After a change, adopt the homes again.""",
    )
    home_mount_path = Unicode(
        "/home/jovyan",
        config=True,
        help="Where the home is mounted, on a hub with no storage settings of its own.",
    )
    deliver_client = Bool(
        True,
        config=True,
        help="""Whether each pod is given the `gpuspawner` command and the JupyterLab item.

        They come from a Secret that the hub keeps. A copy that is installed in the image is used instead.""",
    )
    keep_packages = Bool(
        None,
        allow_none=True,
        config=True,
        help="""Whether `pip install` and named conda environments go into the home, out of the server's way.

        By default they do on the default images, and on those that `make images` builds.""",
    )

    ledger_url = Unicode(
        config=True,
        help="""Where leases and the last good policy are kept: a SQLite, PostgreSQL or MySQL URL.

        By default in the hub's own database if that is PostgreSQL or MySQL, and otherwise in
        `gpuspawner.sqlite` beside it.""",
    )
    notice_url = Unicode(
        config=True,
        help="""An Apprise URL for telling users that their server is ready, or will be stopped.

        `{user}` stands for the user's name: mailtos://hub:password@smtp.example.org?to={user}@example.org""",
    )
    notice_urls = Dict(Unicode(), config=True, help="Apprise URLs by user name. These win over `notice_url`.")

    jobs_by_default = Bool(
        False, config=True, help="Whether users may submit jobs where the policy's `jobs.enabled` is unset."
    )

    prometheus_url = Unicode(
        config=True,
        help="""The Prometheus that scrapes dcgm-exporter, such as http://prometheus-operated.monitoring:9090.

        It may hold a user name and password. Unset, the exporters are read directly.""",
    )
    prometheus_token_file = Unicode(
        config=True, help="A file with a bearer token for Prometheus. It is read again for each request."
    )
    prometheus_ca_file = Unicode(config=True, help="The authority that signed Prometheus's certificate.")
    prometheus_labels = Dict(
        Unicode(),
        config=True,
        help="""Labels that pick this cluster's series where Prometheus has several: {"cluster": "lab"}.""",
    )
    exporter_namespaces = List(
        Unicode(),
        _USUAL_NAMESPACES.split(),
        config=True,
        help="""Where dcgm-exporter's pods are looked for, without `prometheus_url` and `exporter_urls`.

        Whoever can make a pod in one of these can make a GPU look idle.""",
    )
    exporter_urls = List(
        Unicode(),
        config=True,
        help="Exporters to read in place of pods, one for each node: http://10.0.0.5:9400/metrics.",
    )
    utilisation_interval = Float(
        30, min=0, config=True, help="Seconds between readings of GPU utilisation; 0 for none."
    )

    keeper_interval = Float(
        2,
        min=0.05,
        config=True,
        help="Seconds between the keeper's rounds, in which it resumes waiters and stops what is due.",
    )

    @default("hub_name")
    def _default_hub_name(self) -> str:
        return hub_of_labels(self.common_labels)

    def sources(self) -> Sources:
        prometheus = {
            key: getattr(self, f"prometheus_{key}") for key in ("url", "token_file", "ca_file", "labels")
        }
        interval = self.utilisation_interval and max(0.2, self.utilisation_interval)
        return Sources(
            interval,
            prometheus if self.prometheus_url else None,
            tuple(self.exporter_urls),
            frozenset(self.exporter_namespaces),
            max_age=max(4 * interval, 7.5 * self.keeper_interval),
        )
