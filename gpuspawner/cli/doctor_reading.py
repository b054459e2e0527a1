"""Read what the checks need from a live cluster, without changing it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from kubernetes import client

from ..diagnostics import hubs
from ..diagnostics.evidence import Hub, Objects, Right, dig
from ..diagnostics.findings import NotChecked
from ..model.scheduling import Json
from .kube import call, listed, message_of

# Each kind's group, plural and versions, the newest first.
_KINDS = {
    "DaemonSet": ("apps", "daemonsets", "v1"),
    "RuntimeClass": ("node.k8s.io", "runtimeclasses", "v1"),
    "StorageClass": ("storage.k8s.io", "storageclasses", "v1"),
    "ResourceSlice": ("resource.k8s.io", "resourceslices", "v1", "v1beta2", "v1beta1"),
    "ResourceClaim": ("resource.k8s.io", "resourceclaims", "v1"),
    "DeviceClass": ("resource.k8s.io", "deviceclasses", "v1"),
    "NodePool": ("karpenter.sh", "nodepools", "v1"),
    "NodeClaim": ("karpenter.sh", "nodeclaims", "v1"),
}


class Reader:
    def __init__(self, core: Any) -> None:
        self._core = core
        self.objects = Objects(live=True)

    def _read(self, kind: str, fetch: Callable[[], list[Json]]) -> bool:
        """Add what `fetch` gives. False if the cluster lacks that kind, or would not show it."""
        found = self.objects.by_kind.setdefault(kind, [])
        try:
            found += fetch()
        except client.ApiException as error:
            if error.status == 401:
                raise
            if error.status != 404:
                cause = "you may not" if error.status == 403 else message_of(error)
                self.objects.unread[kind] = f"Not every {kind} could be read ({cause})."
            return False
        return True

    def _list(self, kind: str, method: Callable[..., Any], *args: str, **options: str) -> bool:
        return self._read(kind, lambda: list(listed(partial(method, **options), *args)))

    def _get(self, kind: str, method: Callable[..., Any], namespace: str, name: str | None) -> None:
        if name and not self.objects.named(kind, namespace, name):
            self._read(kind, lambda: [call(method, name, namespace)])

    def read_cluster(self, namespace: str | None, current: str) -> str:
        """Read every kind that the checks look at, and return the hub's namespace."""
        core, apps = self._core, client.AppsV1Api(self._core.api_client)
        self._list("Node", core.list_node)
        any_kind = client.CustomObjectsApi(core.api_client).list_cluster_custom_object
        for kind, (group, plural, *versions) in _KINDS.items():
            for version in versions:
                if self._list(kind, any_kind, group, version, plural):
                    break
        for kind, everywhere, within, selector in (
            (
                "Deployment",
                apps.list_deployment_for_all_namespaces,
                apps.list_namespaced_deployment,
                "component=hub",
            ),
            (
                "ConfigMap",
                core.list_config_map_for_all_namespaces,
                core.list_namespaced_config_map,
                "app.kubernetes.io/name=gpuspawner",
            ),
        ):
            if namespace or not self._list(kind, everywhere, label_selector=selector):
                self.objects.unread.pop(kind, None)
                self._list(kind, within, namespace or current, label_selector=selector)
        namespace = namespace or hubs.find_namespace(self.objects, current)
        if not self._list("Pod", core.list_pod_for_all_namespaces):
            self._list("Pod", core.list_namespaced_pod, namespace)
        self._list("PersistentVolumeClaim", core.list_namespaced_persistent_volume_claim, namespace)
        return namespace

    def read_hub(self, namespace: str, account: str | None, version: str) -> Hub:
        core = self._core
        for secret in hubs.values_secrets(hubs.find_deployment(self.objects, namespace, account)):
            self._get("Secret", core.read_namespaced_secret, namespace, secret)
        self._get("ServiceAccount", core.read_namespaced_service_account, namespace, "hub")
        hub = hubs.find_hub(self.objects, namespace, account or self._own_account(namespace, "hub"), version)
        self._get("ConfigMap", core.read_namespaced_config_map, namespace, hubs.policy_place(hub)[0])
        return hub

    def _own_account(self, namespace: str, account: str) -> str | None:
        """The account if doctor itself runs as it, as in the hub's pod, and otherwise None."""
        api = client.AuthenticationV1Api(self._core.api_client)
        try:
            review = call(api.create_self_subject_review, {"metadata": {}})
        except client.ApiException:
            return None
        me = dig(review, "status", "userInfo", "username")
        return account if me == f"system:serviceaccount:{namespace}:{account}" else None

    def denied(self, hub: Hub, rights: list[Right]) -> list[Right] | NotChecked:
        if hub.account is None:
            return NotChecked("The hub's account was not found; give --namespace or --service-account.")
        api = client.AuthorizationV1Api(self._core.api_client)
        review, who = api.create_self_subject_access_review, {}
        if not self._own_account(hub.namespace, hub.account):
            groups = [
                "system:authenticated",
                "system:serviceaccounts",
                f"system:serviceaccounts:{hub.namespace}",
            ]
            who = {"user": f"system:serviceaccount:{hub.namespace}:{hub.account}", "groups": groups}
            review = api.create_subject_access_review

        def allowed(right: Right) -> bool:
            what = {"verb": right.verb, "resource": right.resource, "group": right.group}
            what["namespace"] = "" if right.everywhere else hub.namespace
            return bool(dig(call(review, {"spec": {**who, "resourceAttributes": what}}), "status", "allowed"))

        try:
            return [right for right in rights if not allowed(right)]
        except client.ApiException as error:
            return NotChecked(f"The hub's rights could not be reviewed ({message_of(error)}).")
