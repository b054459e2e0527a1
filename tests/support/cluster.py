"""The sandbox's cluster, with the official client on top."""

import json
from functools import cached_property
from pathlib import Path

from kubernetes import client, config

from gpuspawner.sandbox.api import Object
from gpuspawner.sandbox.cluster import Cluster
from gpuspawner.sandbox.populating import purge_pods


def connect(kubeconfig: Path | str) -> client.ApiClient:
    settings = client.Configuration()
    config.load_kube_config(str(kubeconfig), client_configuration=settings)
    settings.proxy = None
    return client.ApiClient(settings)


def plain_items(list_method, *args) -> list[Object]:
    """A list call's items as the API server sent them: plain dicts with camelCase keys."""
    response = list_method(*args, _preload_content=False)
    return json.loads(response.data)["items"]


class SharedCluster(Cluster):
    @cached_property
    def api_client(self) -> client.ApiClient:
        return connect(self.kubeconfig)

    @cached_property
    def core(self) -> client.CoreV1Api:
        return client.CoreV1Api(self.api_client)

    def add_namespace(self, name: str) -> None:
        """A namespace that accepts pods at once."""
        self.run(self.api.ensure_namespace(name))

    def nodes(self) -> list[Object]:
        return plain_items(self.core.list_node)

    def pods(self) -> list[Object]:
        return plain_items(self.core.list_pod_for_all_namespaces)

    def purge(self, pods: list[Object]) -> None:
        self.run(purge_pods(self.api, pods))

    def folder_of(self, claim: Object) -> Path:
        """Where a bound claim's files are."""
        return self.volumes / claim["spec"]["volumeName"]


def let_hub_use(cluster, hub, namespace):
    cluster.add_namespace(namespace)
    rbac, metadata = client.RbacAuthorizationV1Api(cluster.api_client), {"name": "hub"}
    rules = rbac.read_namespaced_role("hub", hub.namespace).rules
    rbac.create_namespaced_role(namespace, {"metadata": metadata, "rules": rules})
    binding = rbac.read_namespaced_role_binding("hub", hub.namespace)
    binding.metadata = metadata
    rbac.create_namespaced_role_binding(namespace, binding)
