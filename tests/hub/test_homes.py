"""Nobody gets another person's volume, and none is deleted that is not provably its owner's."""

import re
import shlex
import subprocess
import sys
import time

import pytest

from tests.support import wait_for
from tests.support.manifests import add_claim, card, claims_of, home_of, mounts_of, offered, pod_of, stop_all

CPU = {"profile": "cpu"}
STOCK = """
c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"
c.KubeSpawner.slug_scheme = "escape"
"""
DYNAMIC = """
c.KubeSpawner.storage_pvc_ensure = True
c.KubeSpawner.storage_capacity = "1Gi"
c.KubeSpawner.volumes = [{"name": "home", "persistentVolumeClaim": {"claimName": "{pvc_name}"}}]
c.KubeSpawner.volume_mounts = [{"name": "home", "mountPath": "/home/jovyan"}]
"""


@pytest.fixture(scope="module")
def shared_hub(start_module_hub):
    return start_module_hub({})


@pytest.fixture
def hub(shared_hub):
    yield shared_hub
    stop_all(shared_hub)
    shared_hub.set_policy({})


def visit(hub, user, server="", options=CPU):
    """Start and stop a server, and return the claim that it had."""
    result = hub.spawn(user, options, server)
    assert result.ready, result.message
    name = home_of(hub, user, server)
    hub.stop(user, server)
    return name


def volumes(hub, *args):
    command = [sys.executable, "-m", "gpuspawner", "volumes", *args]
    return subprocess.run(command, env={"KUBECONFIG": str(hub.kubeconfig)}, capture_output=True, text=True)


def do_as_told(hub, message):
    result = volumes(hub, *shlex.split(re.search("`gpuspawner volumes (.*)`", message)[1]))
    assert result.returncode == 0, result.stderr


def delete_user(hub, name):
    assert hub.api("DELETE", f"users/{name}").status_code == 204


def test_a_home_is_made_stamped_kept_and_deleted_with_its_user(hub):
    assert visit(hub, "ada") == visit(hub, "ada", options={"profile": "a100-40gb"}) == "claim-ada"
    notes = claims_of(hub)["claim-ada"]["metadata"]["annotations"]
    assert (notes["gpuspawner/hub"], notes["gpuspawner/user"]) == ("jupyterhub", "ada")
    named = visit(hub, "ada", "extra")
    delete_user(hub, "ada")
    assert not {"claim-ada", named} & claims_of(hub).keys()


def test_a_renamed_user_keeps_their_home_and_a_new_user_of_the_old_name_gets_a_fresh_one(hub):
    assert visit(hub, "alice") == "claim-alice"
    hub.api("PATCH", "users/alice", json={"name": "alicia"})
    fresh = visit(hub, "alice")
    assert fresh != "claim-alice"
    delete_user(hub, "alice")
    assert fresh not in claims_of(hub)
    assert visit(hub, "alicia") == "claim-alice"
    assert claims_of(hub)["claim-alice"]["metadata"]["annotations"]["gpuspawner/user"] == "alicia"


def test_a_kubespawner_claim_is_adopted_only_if_it_names_this_user_and_is_no_older_than_the_account(hub):
    add_claim(hub, "claim-newcomer", "newcomer")
    time.sleep(1.1)  # a claim's age is kept in whole seconds
    for user in ("newcomer", "veteran", "victim"):
        hub.add_user(user)
    add_claim(hub, "claim-veteran", "veteran")
    add_claim(hub, "claim-victim", "someone-else")
    assert visit(hub, "veteran") == "claim-veteran"
    assert "gpuspawner/account" in claims_of(hub)["claim-veteran"]["metadata"]["annotations"]
    assert visit(hub, "victim") != "claim-victim"

    refusal = hub.spawn("newcomer", CPU).message
    assert "may be someone else's" in refusal
    assert card(hub, "newcomer", "cpu")["reason"] in refusal
    do_as_told(hub, refusal)
    assert visit(hub, "newcomer") == "claim-newcomer"


def test_a_claim_that_names_nobody_needs_the_admins_word(hub):
    add_claim(hub, "claim-handmade")
    refusal = hub.spawn("handmade", CPU).message
    delete_user(hub, "handmade")
    do_as_told(hub, refusal)
    assert visit(hub, "handmade") == "claim-handmade"


def test_an_adoption_takes_no_home_from_a_living_account(hub):
    visit(hub, "owner")
    assert volumes(hub, "adopt", "claim-owner", "--user", "thief", "-n", hub.namespace).returncode == 0
    assert visit(hub, "thief") == "claim-thief"
    assert visit(hub, "owner") == "claim-owner"


def test_a_home_that_has_gone_is_replaced_and_the_user_is_told(hub):
    hub.core.delete_namespaced_persistent_volume_claim(visit(hub, "unlucky"), hub.namespace)
    note = wait_for(lambda: offered(hub, "unlucky")["notes"], 30)[0]
    assert note == "Your home claim-unlucky no longer exists, so you get a new, empty one."
    assert visit(hub, "unlucky") == "claim-unlucky"
    assert note in hub.log()


def test_a_home_that_another_pod_uses_is_not_deleted(hub):
    volume = {"name": "home", "persistentVolumeClaim": {"claimName": visit(hub, "backed-up")}}
    spec = {"containers": [{"name": "copy", "image": "copy"}], "volumes": [volume]}
    hub.core.create_namespaced_pod(hub.namespace, {"metadata": {"name": "backup"}, "spec": spec})
    delete_user(hub, "backed-up")
    hub.core.delete_namespaced_pod("backup", hub.namespace, grace_period_seconds=0)
    assert "claim-backed-up" in claims_of(hub)

    assert "gpuspawner volumes adopt claim-backed-up" in hub.spawn("backed-up", CPU).message
    hub.set_policy({"homes": {"when_owner_is_gone": "reuse"}})
    assert visit(hub, "backed-up") == "claim-backed-up"


def test_group_folders_and_datasets_follow_membership_at_each_start(hub):
    add_claim(hub, "teams")
    team = {"claim": "teams", "path": "/home/jovyan/teams/{group}", "sub_path": "{group}"}
    data = {"claim": "teams", "path": "/data", "sub_path": "data", "read_only": True, "groups": ["vision"]}
    hub.set_policy({"mounts": [team, data, {"claim": "absent", "path": "/x", "groups": ["unlucky"]}]})
    hub.add_user("member", ["vision", "speech"])
    assert hub.spawn("member", CPU).ready
    mounts = mounts_of(pod_of(hub, "member"))
    assert mounts["/home/jovyan/teams/vision"]["subPath"] == "vision" and mounts["/data"]["readOnly"]
    hub.stop("member")
    hub.api("DELETE", "groups/vision/users", json={"users": ["member"]})
    assert hub.spawn("member", CPU).ready
    assert mounts_of(pod_of(hub, "member")).keys() == {
        "/home/jovyan",
        "/home/jovyan/teams/speech",
        "/dev/shm",
    }
    hub.add_user("other", ["unlucky"])
    assert "The shared folder absent does not exist" in hub.spawn("other", CPU).message


def test_no_mount_can_give_away_another_accounts_home(hub):
    hub.set_policy({"mounts": [{"claim": visit(hub, "private"), "path": "/peek"}]})
    assert "claim-private, which is another account's home" in hub.spawn("nosy", CPU).message
    assert not hub.pods()


def test_after_the_database_is_rebuilt_nobody_inherits_or_starts_empty_until_the_admin_adopts(start_hub):
    hub = start_hub()
    for user in ("ada", "bob"):
        visit(hub, user)
    hub.restart(wipe_database=True)
    assert "gpuspawner volumes adopt claim-bob" in hub.spawn("bob", CPU).message  # bob now has ada's old id
    assert len(claims_of(hub)) == 2
    assert re.search(r"claim-bob +bob +jupyterhub +stamped", volumes(hub, "-n", hub.namespace).stdout)
    assert "did you mean claim-bob?" in volumes(hub, "adopt", "claim-bop", "-n", hub.namespace).stderr
    assert volumes(hub, "adopt", "--all", "-n", hub.namespace).returncode == 0
    assert [visit(hub, user) for user in ("bob", "ada")] == ["claim-bob", "claim-ada"]
    assert "adopted" not in volumes(hub, "list", "-n", hub.namespace).stdout


def test_a_claim_under_the_old_naming_is_found_and_is_the_one_removed(start_hub):
    hub = start_hub(config=DYNAMIC + STOCK + "c.KubeSpawner.remember_pvc_name = False")
    hub.add_user("a.b")
    old = visit(hub, "a.b", options={})
    assert old == "claim-a-2eb"
    hub.restart(config=DYNAMIC)
    assert visit(hub, "a-2eb") != old  # the two schemes collide
    assert visit(hub, "a.b") == visit(hub, "a.b") == old
    delete_user(hub, "a.b")
    assert old not in claims_of(hub)


def test_without_the_right_to_patch_an_old_claim_is_mounted_unstamped_and_never_deleted(start_hub):
    hub = start_hub(rights="stock")
    hub.add_user("ada")
    add_claim(hub, "claim-ada", "ada")
    assert visit(hub, "ada") == "claim-ada"
    hub.api("PATCH", "users/ada", json={"name": "lovelace"})
    assert visit(hub, "lovelace") == "claim-ada"
    delete_user(hub, "lovelace")
    assert "gpuspawner/account" not in claims_of(hub)["claim-ada"]["metadata"]["annotations"]


def test_two_hubs_in_one_namespace_never_mount_each_others_homes(start_hub):
    first = start_hub(config='c.GPUSpawner.hub_name = "first"')
    second = start_hub(config='c.GPUSpawner.hub_name = "second"', namespace=first.namespace)
    theirs = visit(first, "ada")
    assert visit(second, "ada") != theirs
    delete_user(second, "ada")
    assert list(claims_of(first)) == [theirs]


def test_colliding_names_from_the_admins_template_get_separate_homes(start_hub):
    template = "claim-{username}-{servername}"
    hub = start_hub(
        config=f"{DYNAMIC.replace('{pvc_name}', template)}c.KubeSpawner.pvc_name_template = {template!r}"
    )
    assert visit(hub, "bob", "gpu") == "claim-bob-gpu"
    assert visit(hub, "bob-gpu") != "claim-bob-gpu"


def test_a_shared_claim_with_a_sub_path_per_user_is_never_stamped_or_deleted(start_hub):
    config = DYNAMIC.replace('"/home/jovyan"', '"/home/jovyan", "subPath": "{username}"')
    hub = start_hub(config=config + 'c.KubeSpawner.pvc_name_template = "everyone"')
    assert visit(hub, "ada") == visit(hub, "bob") == "everyone"
    delete_user(hub, "ada")
    assert "gpuspawner/account" not in claims_of(hub)["everyone"]["metadata"]["annotations"]


TEAM_CLAIMS = """
def before(spawner):
    if spawner.user_options.get("team"):
        spawner.pvc_name = "team"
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
    assert claims_of(hub).keys() == {"team", "lab-home"}


def test_an_unstamped_home_is_not_taken_from_a_living_account_either(start_hub):
    hub = start_hub(rights="stock")
    for user in ("ada", "cy"):
        hub.add_user(user)
        add_claim(hub, f"claim-{user}", user)
    visit(hub, "ada")
    hub.api("PATCH", "users/ada", json={"name": "lovelace"})
    time.sleep(1.1)  # a claim's age is kept in whole seconds
    for user in ("ada", "bob"):
        hub.add_user(user)
    volumes(hub, "adopt", "--all", "-n", hub.namespace)
    volumes(hub, "adopt", "claim-cy", "--user", "bob", "-n", hub.namespace)
    assert visit(hub, "ada") != "claim-ada"
    assert [visit(hub, user) for user in ("bob", "cy", "lovelace")] == ["claim-bob", "claim-cy", "claim-ada"]


def test_a_named_server_cannot_mount_what_the_default_server_is_refused(start_hub):
    hub = start_hub(config=DYNAMIC.replace("{pvc_name}", "claim-{username}"))
    add_claim(hub, "claim-ada", "ada")
    time.sleep(1.1)
    assert "another account's home" in hub.spawn("ada", CPU, "extra").message
