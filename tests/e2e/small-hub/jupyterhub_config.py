"""A stock KubeSpawner hub, set up from the few zero-to-jupyterhub values that the tests use."""

import json
import os

c = get_config()  # noqa: F821
values = json.loads(os.environ["VALUES"])
hub, names = values["hub"], values["names"]

c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"
c.JupyterHub.hub_bind_url = "http://:8081"
c.JupyterHub.hub_connect_url = f"http://{names['hub']}:8081"
c.JupyterHub.cleanup_servers = False
c.JupyterHub.tornado_settings = {"slow_spawn_timeout": 0}
c.JupyterHub.concurrent_spawn_limit = hub["concurrentSpawnLimit"]
c.JupyterHub.services = [
    {"name": name, "api_token": service["apiToken"], "admin": service["admin"]}
    for name, service in hub["services"].items()
]
c.ConfigurableHTTPProxy.should_start = False
c.ConfigurableHTTPProxy.api_url = f"http://{names['proxy']}:8001"

c.KubeSpawner.consecutive_failure_limit = hub["consecutiveFailureLimit"]
c.KubeSpawner.image = "{name}:{tag}".format(**values["singleuser"]["image"])
c.KubeSpawner.common_labels = {"release": names["release"]}
c.KubeSpawner.extra_labels = {"hub.jupyter.org/network-access-hub": "true"}
c.KubeSpawner.fs_gid = 100
c.KubeSpawner.start_timeout = 300
c.KubeSpawner.storage_pvc_ensure = True
c.KubeSpawner.storage_capacity = "1Gi"
c.KubeSpawner.volumes = [{"name": "home", "persistentVolumeClaim": {"claimName": "{pvc_name}"}}]
c.KubeSpawner.volume_mounts = [{"name": "home", "mountPath": "/home/jovyan"}]

for section, settings in hub["config"].items():
    c[section].update(settings)
for name in sorted(hub["extraConfig"]):
    exec(hub["extraConfig"][name])
