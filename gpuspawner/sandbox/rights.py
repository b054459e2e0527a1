"""The hub's service account, with no more rights than it needs."""

from typing import Literal

from .api import Api, Object

# "stock" is the Role of the Zero to JupyterHub chart; "nodes" is "full" without other namespaces' pods.
Rights = Literal["full", "nodes", "stock"]

_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_DRA = "resource.k8s.io"


async def hub_token(api: Api, namespace: str, rights: Rights) -> str:
    """Create the namespace and the account, and return a token for it."""
    local = [
        _rule("pods persistentvolumeclaims secrets services", "get list watch create delete"),
        _rule("events", "get list watch"),
    ]
    everywhere = []
    if rights != "stock":
        local.append(_rule("persistentvolumeclaims", "patch"))
        local.append(_rule("jobs", "get list create delete", group="batch"))
        local += [_rule("configmaps", "list create patch delete"), _rule("pods/log", "get")]
        local.append(_rule("pods/exec", "get create"))
        local.append(_rule("networkpolicies", "list create", group="networking.k8s.io"))
        local.append(_rule("resourceclaimtemplates", "get list watch create delete", group=_DRA))
        local.append(_rule("resourceclaims", "get", group=_DRA))
        everywhere += [_rule("resourceslices", "list watch", _DRA), _rule("deviceclasses", "get", _DRA)]
        everywhere.append(_rule("nodes persistentvolumes", "list watch"))
        everywhere.append(_rule("storageclasses", "list watch", group="storage.k8s.io"))
        everywhere.append(_rule("nodepools nodeclaims", "list watch", group="karpenter.sh"))
    if rights == "full":
        everywhere.append(_rule("pods", "list watch"))
        everywhere.append(_rule("events", "list"))
        everywhere.append(_rule("resourceclaims", "list watch", group=_DRA))

    await api.ensure_namespace(namespace)
    accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
    await api.ensure(accounts, {"metadata": {"name": "hub"}})
    for kind, scope, name, rules in [
        ("Role", f"{_RBAC}/namespaces/{namespace}", "hub", local),
        ("ClusterRole", _RBAC, f"{namespace}-hub", everywhere),
    ]:
        metadata = {"name": name}
        binding = {
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": "hub"}],
        }
        await api.request("PUT", f"{scope}/{kind.lower()}s/{name}", {"metadata": metadata, "rules": rules})
        await api.request("PUT", f"{scope}/{kind.lower()}bindings/{name}", binding)
    lifetime = {"spec": {"expirationSeconds": 365 * 24 * 3600}}
    return (await api.request("POST", f"{accounts}/hub/token", lifetime))["status"]["token"]


def _rule(resources: str, verbs: str, group: str = "") -> Object:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}
