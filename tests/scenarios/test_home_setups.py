"""Homes stay private on hubs with other storage, fewer rights, a past under KubeSpawner or a lost database."""

import re
from datetime import UTC, datetime, timedelta

from kubernetes.client import RbacAuthorizationV1Api

from tests.support import wait_for
from tests.support.cluster import plain_items
from tests.support.homes import (
    BRIEFLY,
    CPU,
    adopt,
    delete_user,
    do_as_told,
    give,
    listed,
    measure,
    row,
    until_deleted,
    visit,
    volumes,
)
from tests.support.manifests import add_claim, claims_of, mounts_of, pod_of
from tests.support.waiting import until_the_next_second

STOCK = """
c.pop("GPUSpawnerHub", None)  # undoes the sandbox's configure(c)
c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"
c.KubeSpawner.slug_scheme = "escape"
"""
ONE_LINE = """
c.pop("GPUSpawnerHub", None)
c.JupyterHub.spawner_class = "gpuspawner"
"""
DYNAMIC = """
c.KubeSpawner.storage_pvc_ensure = True
c.KubeSpawner.storage_capacity = "1Gi"
c.KubeSpawner.volumes = [{"name": "home", "persistentVolumeClaim": {"claimName": "{pvc_name}"}}]
c.KubeSpawner.volume_mounts = [{"name": "home", "mountPath": "/home/jovyan"}]
"""


def test_after_the_database_is_rebuilt_nobody_inherits_or_starts_empty_until_the_admin_adopts(start_hub):
    hub = start_hub({"homes": {"keep_for": "3s"}})
    for user in ("ada", "bob", "cy"):
        visit(hub, user)
    delete_user(hub, "cy")
    hub.kill()
    hub.restart(wipe_database=True)
    wait_for(lambda: "Keeping claim-cy: the hub's database is newer" in hub.log())
    assert "gpuspawner volumes adopt claim-bob" in hub.spawn("bob", CPU).message  # bob now has ada's old id
    assert len(claims_of(hub)) == 3
    assert re.search(r"claim-bob +bob +jupyterhub +stamped", volumes(hub, "-n", hub.namespace).stdout)
    assert "did you mean claim-bob?" in volumes(hub, "adopt", "claim-bop", "-n", hub.namespace).stderr
    assert volumes(hub, "adopt", "--all", "-n", hub.namespace).returncode == 0
    assert [visit(hub, user) for user in ("bob", "ada")] == ["claim-bob", "claim-ada"]
    assert "adopted" not in volumes(hub, "list", "-n", hub.namespace).stdout


def test_a_claim_under_the_old_naming_is_found_and_is_the_one_removed(start_hub):
    hub = start_hub(BRIEFLY, DYNAMIC + STOCK + "c.KubeSpawner.remember_pvc_name = False")
    hub.add_user("a.b")
    old = visit(hub, "a.b", options={})
    assert old == "claim-a-2eb"
    hub.restart(config=DYNAMIC)
    assert visit(hub, "a-2eb") != old  # the two schemes collide
    assert visit(hub, "a.b") == visit(hub, "a.b") == old
    delete_user(hub, "a.b")
    until_deleted(hub, old)


def test_without_the_right_to_patch_homes_are_kept_too_and_an_unstamped_one_never_expires(start_hub):
    hub = start_hub({"homes": {"keep_for": "3s"}}, ONE_LINE, "stock")
    hub.add_user("ada")
    add_claim(hub, "claim-ada", "ada")
    assert visit(hub, "ada") == "claim-ada"
    hub.api("PATCH", "users/ada", json={"name": "lovelace"})
    assert visit(hub, "lovelace") == "claim-ada"
    delete_user(hub, "lovelace")
    assert "gpuspawner/account" not in claims_of(hub)["claim-ada"]["metadata"]["annotations"]
    assert [row(hub, "claim-ada")[key] for key in ("state", "expires")] == ["kept", None]
    assert visit(hub, "ada") != "claim-ada"

    visit(hub, "bob"), visit(hub, "cy"), hub.add_user("dee")
    delete_user(hub, "bob"), delete_user(hub, "cy")
    hub.kill()  # so that they expire while it is down
    assert row(hub, "claim-bob")["expires"]
    assert adopt(hub, "claim-bob", "--user", "dee").returncode == 0
    hub.start()
    until_deleted(hub, "claim-cy")
    assert visit(hub, "dee") == visit(hub, "dee") == "claim-bob"
    assert "claim-ada" in claims_of(hub)

    assert "has not answered" in give(hub, "claim-ada", "--to", "dee", "--wait", "0").stderr
    wait_for(lambda: "so it cannot record a gift" in hub.log())
    hub.set_policy({"homes": {"size": "20Gi"}})
    wait_for(lambda: "cannot grow to 20 GB: Kubernetes refused it" in hub.log())
    assert hub.spawn("dee", CPU).ready and "/home/jovyan/from-lovelace" not in mounts_of(pod_of(hub, "dee"))


def test_two_hubs_in_one_namespace_never_mount_or_delete_each_others_homes(start_hub):
    first = start_hub(BRIEFLY, 'c.GPUSpawner.hub_name = "first"\nc.KubeSpawner.delete_pvc = False')
    second = start_hub(BRIEFLY, 'c.GPUSpawner.hub_name = "second"', namespace=first.namespace)
    theirs, named = visit(first, "ada"), visit(first, "ada", "extra")
    assert first.api("DELETE", "users/ada/servers/extra", json={"remove": True}).ok
    assert visit(first, "ada", "extra") == named  # as in KubeSpawner, with delete_pvc off
    assert first.api("DELETE", "users/ada/servers/extra", json={"remove": True}).ok
    ours = visit(second, "ada")
    assert ours != theirs
    delete_user(first, "ada"), delete_user(second, "ada")
    until_deleted(second, ours)
    assert claims_of(first).keys() == {theirs, named}
    assert [row(first, named)[key] for key in ("state", "expires")] == ["kept", None]
    assert visit(first, "ada") != theirs


USER_NAMESPACES = """
from kubespawner import KubeSpawner
KubeSpawner._namespace_default = lambda spawner: {!r}  # as in the hub's pod
c.KubeSpawner.enable_user_namespaces = True
"""


def test_a_hub_with_user_namespaces_deletes_only_the_homes_that_it_kept_itself(start_hub, cluster):
    hub, other = start_hub(BRIEFLY), start_hub(BRIEFLY)  # both have the default name
    rbac, metadata = RbacAuthorizationV1Api(cluster.api_client), {"name": f"{hub.namespace}-everywhere"}
    binding = rbac.read_cluster_role_binding(f"{hub.namespace}-hub")
    binding.metadata, binding.role_ref.name = metadata, metadata["name"]
    rules = rbac.read_namespaced_role("hub", hub.namespace).rules
    rules.append({"apiGroups": [""], "resources": ["namespaces"], "verbs": ["create"]})
    rbac.create_cluster_role({"metadata": metadata, "rules": rules})
    rbac.create_cluster_role_binding(binding)
    hub.restart(USER_NAMESPACES.format(hub.namespace))
    theirs = visit(other, "ada")
    role = rbac.read_namespaced_role("hub", other.namespace)
    role.rules[0].verbs.remove("delete")  # so that the expired home stays, unless the wrong hub deletes it
    rbac.replace_namespaced_role("hub", other.namespace, role)
    delete_user(other, "ada")

    cluster.add_namespace(space := f"{hub.namespace}-bob")
    assert hub.spawn("bob", CPU).ready
    assert plain_items(cluster.core.list_namespaced_persistent_volume_claim, space)
    hub.stop("bob")
    delete_user(hub, "bob")
    wait_for(lambda: not plain_items(cluster.core.list_namespaced_persistent_volume_claim, space))
    assert theirs in claims_of(other)


def test_colliding_names_from_the_admins_template_get_separate_homes(start_hub):
    template = "claim-{username}-{servername}"
    hub = start_hub(
        config=f"{DYNAMIC.replace('{pvc_name}', template)}c.KubeSpawner.pvc_name_template = {template!r}"
    )
    assert visit(hub, "bob", "gpu") == "claim-bob-gpu"
    assert visit(hub, "bob-gpu") != "claim-bob-gpu"


# As zero-to-jupyterhub's `static` storage sets it, and a second folder that a hook names.
STATIC = """
c.KubeSpawner.volumes = {"home": {"name": "home", "persistentVolumeClaim": {"claimName": "everyone"}}}
c.KubeSpawner.volume_mounts = {
    "home": {"name": "home", "mountPath": "/home/jovyan", "subPath": "{username}"},
    "data": {"name": "home", "mountPath": "/data", "subPath": "data"},
    "cache": {"name": "home", "mountPath": "/cache", "subPath": "cache/{pod_name}"},
    "logs": {"name": "home", "mountPath": "/logs", "subPathExpr": "logs/$(JUPYTERHUB_USER)"},
    "runs": {"name": "home", "mountPath": "/runs", "subPathExpr": "{username}-runs/$(HOSTNAME)"},
}
def before(spawner):
    mount = {"name": "home", "mountPath": "/scratch", "subPath": f"scratch/{spawner.user.name}"}
    spawner.volume_mounts = {**spawner.volume_mounts, "scratch": mount}
c.Spawner.pre_spawn_hook = before
"""


def folder(hub, user, options=CPU):
    result = hub.spawn(user, options)
    assert result.ready, result.message
    mounts = mounts_of(pod_of(hub, user))
    hub.stop(user)
    home = mounts["/home/jovyan"]["subPath"]
    assert (mounts["/scratch"]["subPath"], mounts["/data"]["subPath"]) == (f"scratch/{home}", "data")
    assert mounts["/logs"]["subPathExpr"].replace("$(JUPYTERHUB_USER)", user) == f"logs/{home}"
    assert mounts["/runs"]["subPathExpr"] == f"{home}-runs/$(HOSTNAME)"
    assert mounts["/cache"]["subPath"] == f"cache/jupyter-{home}"
    return home


def test_a_folder_on_a_shared_claim_stays_with_its_account(start_hub):
    hub = start_hub({}, STATIC + STOCK, "stock")
    add_claim(hub, "everyone")
    assert [folder(hub, user, {}) for user in ("ada", "bob", "data")] == ["ada", "bob", "data"]
    hub.restart(config=STATIC)

    hub.api("PATCH", "users/ada", json={"name": "lovelace"})  # before her first start with us
    newcomer = folder(hub, "ada")
    assert newcomer != "ada" and folder(hub, "lovelace") == "ada"
    delete_user(hub, "data")
    assert any("folder/data was kept" in event["message"] for event in hub.spawn("data", CPU).events)
    hub.stop("data")
    assert folder(hub, "data") != "data"
    assert adopt(hub, "folder/data").returncode == 1
    assert adopt(hub, "folder/data", "--replace").returncode == 0
    assert folder(hub, "data") == "data"

    assert hub.spawn("bob", CPU).ready and measure(hub, "bob", 900, 900, counted=5).json()["is_full"]
    hub.stop("bob")
    hub.restart(wipe_database=True)
    wait_for(lambda: listed(hub).get("folder/bob", {}).get("used") == 5)  # from the ledger
    do_as_told(hub, hub.spawn("bob", CPU).message)
    assert folder(hub, "bob") == "bob"
    assert adopt(hub, "--all").returncode == 0
    assert (folder(hub, "ada"), folder(hub, "lovelace")) == (newcomer, "ada")

    hub.set_policy({"homes": {"when_owner_is_gone": "reuse", "keep_for": "1s"}})
    delete_user(hub, "bob")
    assert folder(hub, "bob") == "bob"

    delete_user(hub, "lovelace")
    assert give(hub, "folder/ada", "--to", "ada", "--at", "earlier").returncode == 0
    assert hub.spawn("ada", CPU).ready
    mounts = mounts_of(pod_of(hub, "ada"))
    assert [mounts[f"/home/jovyan{path}"]["subPath"] for path in ("", "/earlier")] == [newcomer, "ada"]
    assert folder(hub, "lovelace") != "ada"
    assert not claims_of(hub)["everyone"]["metadata"].get("annotations", {}).keys() & {
        "gpuspawner/account",
        "gpuspawner/kept",
    }


def test_a_claim_whose_template_names_no_user_is_never_stamped_or_kept(start_hub):
    config = DYNAMIC.replace('"/home/jovyan"', '"/home/jovyan", "subPath": "{username}"')
    hub = start_hub(config=config + 'c.KubeSpawner.pvc_name_template = "everyone"')
    assert visit(hub, "ada") == visit(hub, "bob") == "everyone"
    delete_user(hub, "ada")
    assert row(hub, "everyone")["state"] == "unstamped"
    assert hub.spawn("ada", CPU).ready
    assert mounts_of(pod_of(hub, "ada"))["/home/jovyan"]["subPath"] != "ada"


TEAM_CLAIMS = """
def before(spawner):
    if spawner.user_options.get("team"):
        spawner.pvc_name = "team"
    if spawner.user_options.get("own"):
        spawner.pvc_name = f"home-{spawner.user.name}"
c.Spawner.pre_spawn_hook = before
c.Spawner.group_overrides = {"lab": {"groups": ["lab"], "spawner_override": {"pvc_name": "lab-home"}}}
"""


def test_a_claim_that_a_hook_or_an_override_chose_never_becomes_one_members_home(start_hub):
    hub = start_hub(config=DYNAMIC + TEAM_CLAIMS)
    assert visit(hub, "ada", options={"team": True}) == "team"
    assert visit(hub, "ada") == "claim-ada"
    assert visit(hub, "bob", options={"team": True}) == "team"
    for user in ("cy", "eve"):
        hub.add_user(user, ["lab"])
        assert visit(hub, user) == "lab-home"
    for user in ("ada", "cy"):
        delete_user(hub, user)
    states = {name: row(hub, name)["state"] for name in claims_of(hub)}
    assert states == {"team": "unstamped", "lab-home": "unstamped", "claim-ada": "kept"}

    assert adopt(hub, "--all").returncode == 0  # `team` names ada, and `lab-home` names cy
    assert visit(hub, "cy") == "claim-cy"
    assert visit(hub, "eve") == "lab-home"


def test_a_claim_that_a_hook_named_after_a_user_is_not_inherited(start_hub):
    hub, own = start_hub({}, DYNAMIC + TEAM_CLAIMS), {"own": True}
    for user in ("ada", "bob"):
        assert visit(hub, user, options=own) == visit(hub, user, options=own) == f"home-{user}"
        delete_user(hub, user)
    made = datetime.fromisoformat(claims_of(hub)["home-bob"]["metadata"]["creationTimestamp"])
    wait_for(lambda: datetime.now(UTC) > made + timedelta(seconds=1))  # its age is kept in whole seconds
    refused = hub.spawn("ada", own)
    assert not refused.ready
    do_as_told(hub, refused.message)
    assert visit(hub, "ada", options=own) == "home-ada"
    hub.set_policy({"homes": {"when_owner_is_gone": "reuse"}})
    assert visit(hub, "bob", options=own) == "home-bob"


def test_an_unstamped_home_is_not_taken_from_a_living_account_either(start_hub):
    hub = start_hub(rights="stock")
    for user in ("ada", "cy"):
        hub.add_user(user)
        add_claim(hub, f"claim-{user}", user)
    visit(hub, "ada")
    hub.api("PATCH", "users/ada", json={"name": "lovelace"})
    until_the_next_second()
    for user in ("ada", "bob"):
        hub.add_user(user)
    volumes(hub, "adopt", "--all", "-n", hub.namespace)
    volumes(hub, "adopt", "claim-cy", "--user", "bob", "-n", hub.namespace)
    assert visit(hub, "ada") != "claim-ada"
    assert [visit(hub, user) for user in ("bob", "cy", "lovelace")] == ["claim-bob", "claim-cy", "claim-ada"]


def test_a_named_server_cannot_mount_what_the_default_server_is_refused(start_hub):
    hub = start_hub(config=DYNAMIC.replace("{pvc_name}", "claim-{username}"))
    add_claim(hub, "claim-ada", "ada")
    until_the_next_second()
    assert hub.spawn("ada", CPU, "extra").code == "namesakes_home"
