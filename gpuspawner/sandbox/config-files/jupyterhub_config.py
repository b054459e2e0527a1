"""The sandbox hub's configuration. JupyterHub runs this file; nothing imports it."""

import json
import secrets
from pathlib import Path
from typing import Any

from jupyterhub.auth import Authenticator

import gpuspawner

c = get_config()  # type: ignore[name-defined]  # noqa: F821
sandbox = json.loads(Path("settings.json").read_text())


class SandboxAuthenticator(Authenticator):
    """Any name, the admin's too, with the one password."""

    async def authenticate(self, handler: Any, data: dict[str, str]) -> str | None:
        given = str(data.get("password", "")).strip().encode(errors="replace")
        return data.get("username") if secrets.compare_digest(given, sandbox["password"].encode()) else None


c.JupyterHub.authenticator_class = SandboxAuthenticator
c.Authenticator.allow_all = True
c.Authenticator.admin_users = {"admin"}
c.JupyterHub.api_tokens = {sandbox["admin_token"]: "admin"}
c.JupyterHub.trust_user_provided_tokens = True  # it is random, so each request need not hash it 16,384 times

c.JupyterHub.bind_url = sandbox["url"]
c.JupyterHub.hub_bind_url = sandbox["hub_url"]
c.ConfigurableHTTPProxy.should_start = False
c.ConfigurableHTTPProxy.api_url = sandbox["proxy_api_url"]
c.ConfigurableHTTPProxy.auth_token = sandbox["proxy_token"]

c.JupyterHub.allow_named_servers = True
c.JupyterHub.template_vars = {
    "announcement": "This is a demo. Its GPUs are simulated, and its notebooks all run as you, "
    "the account that started it, with no walls between users."
}

# As the Zero to JupyterHub chart sets them.
c.JupyterHub.cleanup_servers = False
c.JupyterHub.tornado_settings = {"slow_spawn_timeout": 0}
c.Spawner.consecutive_failure_limit = 5

c.Spawner.default_url = "/lab"
c.Spawner.http_timeout = 120
c.KubeSpawner.namespace = sandbox["namespace"]
# Pods share this machine's ports, where a Jupyter of the user's own may hold 8888.
c.KubeSpawner.port = sandbox["server_port"]

if sandbox["is_stock"]:
    c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"
else:
    gpuspawner.configure(c)
c.GPUSpawner.jobs_by_default = sandbox["is_demo"]
c.GPUSpawner.exporter_urls = [sandbox["exporter"] + "/metrics"]
c.GPUSpawner.utilisation_interval = sandbox["utilisation_interval"]
if sandbox["policy_file"]:
    c.GPUSpawner.policy_file = sandbox["policy_file"]

if extra := sandbox["config_file"]:
    # Run on the same `c`, so that it can read and extend what is set above.
    scope = {"c": c, "get_config": lambda: c, "__file__": extra, "__name__": "sandbox_config"}
    scope["load_subconfig"] = lambda name: globals()["load_subconfig"](name, str(Path(extra).parent))
    exec(compile(Path(extra).read_bytes(), extra, "exec"), scope)

# So that a job can use any node while its owner's server runs. Storage of the admin's own is left as it is.
settings = [name for section in ("KubeSpawner", "GPUSpawner") for name in c[section]]
if sandbox["is_demo"] and not any(name.startswith(("storage_", "pvc_", "volume")) for name in settings):
    c.KubeSpawner.storage_access_modes = ["ReadWriteMany"]
