"""Nobody gets another person's volume, and none is deleted that is not provably its owner's."""

import zlib
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import wait_for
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
from tests.support.manifests import add_claim, card, claims_of, home_of, mounts_of, offered, pod_of, stop_all
from tests.support.waiting import until_the_next_second

EXTRA_CLAIM = """
def before(spawner):
    claim = spawner.user_options.get("also")
    spawner.volumes = [{"name": "also", "persistentVolumeClaim": {"claimName": claim}}] if claim else []
    spawner.volume_mounts = [{"name": "also", "mountPath": "/also"}] if claim else []
c.Spawner.pre_spawn_hook = before
"""


@pytest.fixture(scope="module")
def shared_hub(start_module_hub):
    return start_module_hub({}, EXTRA_CLAIM)


@pytest.fixture
def hub(shared_hub):
    yield shared_hub
    stop_all(shared_hub)
    shared_hub.set_policy({})


def expire_a_home(hub):
    """Once this one has gone, the hub has looked at all that expired before it."""
    name = visit(hub, "witness")
    delete_user(hub, "witness")
    until_deleted(hub, name)


@contextmanager
def in_use(hub, home):
    volume = {"name": "home", "persistentVolumeClaim": {"claimName": home}}
    spec = {"containers": [{"name": "copy", "image": "copy"}], "volumes": [volume]}
    hub.core.create_namespaced_pod(hub.namespace, {"metadata": {"name": "backup"}, "spec": spec})
    yield
    hub.core.delete_namespaced_pod("backup", hub.namespace, grace_period_seconds=0)


def test_a_home_is_made_stamped_and_deleted_some_time_after_its_user(hub):
    hub.set_policy(BRIEFLY)
    assert visit(hub, "ada") == visit(hub, "ada", options={"profile": "a100-40gb"}) == "claim-ada"
    notes = claims_of(hub)["claim-ada"]["metadata"]["annotations"]
    assert (notes["gpuspawner/hub"], notes["gpuspawner/user"]) == ("jupyterhub", "ada")
    named = visit(hub, "ada", "extra")
    delete_user(hub, "ada")
    until_deleted(hub, "claim-ada", named)


def test_a_deleted_users_home_is_kept_for_30_days_and_can_be_given_back(hub):
    assert visit(hub, "gone") == "claim-gone"
    delete_user(hub, "gone")
    assert "claim-gone" in claims_of(hub)
    kept = row(hub, "claim-gone")
    days = (datetime.fromisoformat(kept["expires"]) - datetime.now(UTC)) / timedelta(days=1)
    assert kept["state"] == "kept" and 29.9 < days <= 30
    assert kept["expires"] in volumes(hub, "-n", hub.namespace).stdout

    adopt(hub, "--all")
    hub.add_user("gone")
    assert "The home claim-gone was kept" in offered(hub, "gone")["notes"][0]
    fresh = visit(hub, "gone")
    assert fresh != "claim-gone"
    assert adopt(hub, "claim-gone", "--replace").returncode == 0
    assert visit(hub, "gone") == "claim-gone"
    assert [row(hub, "claim-gone")[key] for key in ("state", "expires")] == ["stamped", None]


def test_a_deleted_named_servers_home_is_kept_and_not_inherited_either(hub):
    old = visit(hub, "tidy", "extra")
    assert hub.api("DELETE", "users/tidy/servers/extra", json={"remove": True}).ok
    assert row(hub, old)["expires"]
    assert visit(hub, "tidy", "extra") != old
    assert adopt(hub, old, "--server", "again").returncode == 0
    assert visit(hub, "tidy", "again") == old


@pytest.mark.parametrize("order", ["adopt-first", "delete-first"])
def test_a_home_that_is_handed_on_outlasts_its_old_account(hub, order):
    hub.set_policy({"homes": {"keep_for": "1s" if order == "adopt-first" else "1h"}})
    old, new = f"old-{order}", f"new-{order}"
    claim = visit(hub, old)
    if order == "delete-first":
        delete_user(hub, old)
    assert adopt(hub, claim, "--user", new).returncode == 0
    if order == "adopt-first":
        assert visit(hub, old) == claim  # which must not undo the adoption
        delete_user(hub, old)
        expire_a_home(hub)
    assert claim in claims_of(hub)
    assert visit(hub, new) == claim
    assert row(hub, claim)["state"] == "stamped"


def test_an_adoption_replaces_a_home_only_when_told_to_and_keeps_it(hub):
    for user in ("giver", "early"):
        visit(hub, user)
    refused = adopt(hub, "claim-giver", "--user", "early")
    assert refused.returncode == 1 and "early already has the home claim-early" in refused.stderr

    assert adopt(hub, "claim-giver", "--user", "late").returncode == 0
    assert visit(hub, "late") == "claim-late"  # made after the command has looked
    delete_user(hub, "giver")
    assert visit(hub, "late") == "claim-late"
    do_as_told(hub, offered(hub, "late")["notes"][0])
    result = hub.spawn("late", CPU)
    assert home_of(hub, "late") == "claim-giver"
    assert any("claim-late is kept" in event["message"] for event in result.events)
    hub.stop("late")
    assert [row(hub, "claim-late")[key] for key in ("state", "expires")] == ["replaced", None]
    assert adopt(hub, "claim-late", "--replace").returncode == 0
    assert visit(hub, "late") == "claim-late"


def test_a_renamed_user_keeps_their_home_and_a_new_user_of_the_old_name_gets_a_fresh_one(hub):
    assert visit(hub, "alice") == "claim-alice"
    hub.api("PATCH", "users/alice", json={"name": "alicia"})
    fresh = visit(hub, "alice")
    assert fresh != "claim-alice"
    delete_user(hub, "alice")
    assert (row(hub, fresh)["state"], row(hub, "claim-alice")["state"]) == ("kept", "stamped")
    assert visit(hub, "alicia") == "claim-alice"
    assert claims_of(hub)["claim-alice"]["metadata"]["annotations"]["gpuspawner/user"] == "alicia"


def test_a_kubespawner_claim_is_adopted_only_if_it_names_this_user_and_is_no_older_than_the_account(hub):
    add_claim(hub, "claim-newcomer", "newcomer")
    until_the_next_second()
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
    note = wait_for(lambda: offered(hub, "unlucky")["notes"])[0]
    assert note == "Your home claim-unlucky no longer exists, so you get a new, empty one."
    assert visit(hub, "unlucky") == "claim-unlucky"
    assert note in hub.log()


def test_an_expired_home_stays_for_as_long_as_a_pod_uses_it(hub):
    hub.set_policy(BRIEFLY)
    with in_use(hub, visit(hub, "backed-up")):
        delete_user(hub, "backed-up")
        wait_for(lambda: "Keeping claim-backed-up: it is used by backup" in hub.log())
        assert "claim-backed-up" in claims_of(hub)
    until_deleted(hub, "claim-backed-up")


def test_an_adoption_that_its_user_never_took_up_is_not_for_the_next_of_their_name(hub):
    claim = visit(hub, "leaver")
    delete_user(hub, "leaver")
    assert adopt(hub, claim, "--user", "heir", "--server", "old").returncode == 0
    hub.add_user("heir")
    delete_user(hub, "heir")
    assert visit(hub, "heir", "old") != claim


def test_a_hub_that_reuses_homes_gives_a_kept_one_to_the_next_account_of_its_name(hub):
    hub.set_policy({"homes": {"when_owner_is_gone": "reuse"}})
    visit(hub, "culled")
    delete_user(hub, "culled")
    assert row(hub, "claim-culled")["state"] == "kept"
    assert visit(hub, "culled") == "claim-culled"
    assert row(hub, "claim-culled")["state"] == "stamped"


def test_a_dataset_that_is_added_later_does_not_take_the_default_home_away(hub):
    add_claim(hub, "dataset")
    assert visit(hub, "reader") == visit(hub, "reader", options={**CPU, "also": "dataset"})


def test_a_named_server_that_also_mounts_the_default_servers_home_is_not_blocked_by_a_kept_one(hub):
    visit(hub, "again")
    delete_user(hub, "again")
    fresh = visit(hub, "again")
    visit(hub, "again", "extra")
    result = hub.spawn("again", {**CPU, "also": "claim-{username}"}, "extra")
    assert result.ready, result.message
    assert mounts_of(pod_of(hub, "again", "extra"))["/also"]["persistentVolumeClaim"]["claimName"] == fresh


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
    assert hub.spawn("other", CPU).code == "shared_folder_missing"


def test_no_mount_can_give_away_another_accounts_home(hub):
    hub.set_policy({"mounts": [{"claim": visit(hub, "private"), "path": "/peek"}]})
    assert hub.spawn("nosy", CPU).code == "anothers_home"
    assert not hub.pods()


def size_of(hub, name):
    return claims_of(hub)[name].get("status", {}).get("capacity", {}).get("storage")


def test_a_home_is_made_at_the_policys_size_and_grows_but_never_shrinks(hub):
    hub.add_user("student", ["course"])
    hub.set_policy({"homes": {"groups": {"course": "2Gi"}}})
    assert [size_of(hub, visit(hub, user)) for user in ("student", "staff")] == ["2Gi", "10Gi"]
    hub.set_policy({"homes": {"groups": {"course": "3Gi"}, "users": {"staff": "1Gi"}}})
    wait_for(lambda: size_of(hub, "claim-student") == "3Gi")  # with no server running
    assert size_of(hub, visit(hub, "staff")) == "10Gi"
    assert "a home never shrinks" in listed(hub)["claim-staff"]["growth"]["text"]
    assert row(hub, "claim-student")["size"] == 3 * 2**30


def test_a_home_whose_class_cannot_expand_still_starts_and_the_admin_is_told(hub):
    hub.add_user("fixed")
    add_claim(hub, "claim-fixed", "fixed", storage_class="local")
    visit(hub, "fixed")
    hub.set_policy({"homes": {"users": {"fixed": "5Gi"}}})
    assert size_of(hub, visit(hub, "fixed")) == "1Gi"
    why = "grow to 5 GB: the StorageClass local does not allow volume expansion."
    assert listed(hub)["claim-fixed"]["growth"] == {"stuck": True, "text": f"Cannot {why}"}
    assert f"The home claim-fixed cannot {why}" in hub.api("GET", "gpu/cluster").json()["problems"]


def test_fullness_outlasts_the_server_and_a_named_server_is_told_of_its_new_home(hub):
    assert hub.spawn("hoarder", CPU).ready
    assert measure(hub, "hoarder", 5).json()["warning"] is None
    assert measure(hub, "hoarder", 9.5).json()["percent"] == 95
    assert measure(hub, "hoarder", -1).status_code == 400
    assert measure(hub, "hoarder", 1, server="other").status_code == 409
    hub.stop("hoarder")
    assert offered(hub, "hoarder")["notes"][0].startswith(
        "Your home is 95% full, with 9.5 GB of 10 GB; delete"
    )

    session = hub.login("hoarder")
    note = "This server gets a new, empty home, without the files"
    assert note in session.get(f"{hub.url}/hub/spawn/hoarder/extra").text
    visit(hub, "hoarder", "extra")
    assert note not in session.get(f"{hub.url}/hub/spawn/hoarder/extra").text


def gifts_of(hub, user):
    """By path, the claims that a new server has beside its home."""
    result = hub.spawn(user, CPU)
    assert result.ready, result.message
    mounts = mounts_of(pod_of(hub, user))
    hub.stop(user)
    claims = {path: mount.get("persistentVolumeClaim") for path, mount in mounts.items()}
    return {path: one["claimName"] for path, one in claims.items() if one and path != "/home/jovyan"}


def test_a_leavers_home_is_given_to_one_account_and_lasts_as_long_as_that_does(hub):
    hub.set_policy({"homes": {"keep_for": "1s", "when_owner_is_gone": "reuse"}})
    home = visit(hub, "graduate")
    hub.add_user("successor")
    assert "is the home of graduate, who still has an account" in give(hub, home, "--to", "successor").stderr
    assert row(hub, home)["state"] == "stamped" and gifts_of(hub, "successor") == {}
    with in_use(hub, home):  # or it might expire before it is given
        delete_user(hub, "graduate")
        assert "no user called 'nobody'" in give(hub, home, "--to", "nobody").stderr
        assert give(hub, home, "--to", "successor", "--at", "~/thesis").returncode == 0
    expire_a_home(hub)

    assert row(hub, home)["expires"] is None
    assert "take it back first" in give(hub, home, "--to", "admin").stderr
    assert "take-back" in adopt(hub, home).stderr
    assert visit(hub, "graduate") != home
    hub.api("PATCH", "users/successor", json={"name": "professor"})
    assert gifts_of(hub, "professor") == {"/home/jovyan/thesis": home}
    assert gifts_of(hub, "successor") == {}
    delete_user(hub, "professor")
    until_deleted(hub, home)


def test_a_gift_that_is_stored_elsewhere_is_left_out_and_one_taken_back_is_gone(hub):
    hub.add_user("local-leaver"), hub.add_user("heiress")
    add_claim(hub, "claim-local-leaver", "local-leaver", storage_class="local")
    assert hub.spawn("local-leaver", {"profile": "t4-shared"}).ready
    node = pod_of(hub, "local-leaver")["spec"]["nodeName"]
    delete_user(hub, "local-leaver")
    assert give(hub, "claim-local-leaver", "--to", "heiress").returncode == 0

    result = hub.spawn("heiress", {"profile": "a100-40gb"})
    assert result.ready and any("are not in ~/from-local-leaver" in one["message"] for one in result.events)
    assert hub.spawn("heiress", CPU, "copying").ready
    pod = pod_of(hub, "heiress", "copying")
    assert pod["spec"]["nodeName"] == node and "/home/jovyan/from-local-leaver" in mounts_of(pod)
    stop_all(hub)

    assert volumes(hub, "take-back", "claim-local-leaver", "-n", hub.namespace).returncode == 0
    assert gifts_of(hub, "heiress") == {}


def test_a_home_from_before_gpuspawner_can_be_given_and_a_namesake_then_has_no_part_in_it(hub):
    add_claim(hub, "claim-emeritus", "emeritus")
    hub.add_user("archivist")
    assert give(hub, "claim-emeritus", "--to", "archivist", "--at", "/data/emeritus").returncode == 0
    assert gifts_of(hub, "archivist") == {"/data/emeritus": "claim-emeritus"}
    own = visit(hub, "emeritus")
    assert own != "claim-emeritus" and list(listed(hub, hub.token("emeritus"))) == [own]
    assert listed(hub)["claim-emeritus"]["gift"]["user"] == "archivist"


def test_a_gift_is_never_mounted_over_its_holders_own_files(hub):
    add_claim(hub, "claim-retired", "retired")
    assert hub.spawn("tidy", CPU).ready
    measure(hub, "tidy", 1, names=[zlib.crc32(b"work")])
    assert "are in the way" in give(hub, "claim-retired", "--to", "tidy", "--at", "work").stderr
    assert give(hub, "claim-retired", "--to", "tidy", "--at", "old").returncode == 0
    measure(hub, "tidy", 1, names=[zlib.crc32(b"old")])
    hub.stop("tidy")
    assert gifts_of(hub, "tidy") == {}
