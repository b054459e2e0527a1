"""How large a home is, how full, and where a given one can be mounted."""

import os
from copy import deepcopy
from dataclasses import replace
from datetime import timedelta

import pytest
from jupyter_core.application import JupyterApp

from gpuspawner.messages.for_admins import for_admin
from gpuspawner.messages.homes import fullness_text, fullness_warning
from gpuspawner.model.annotations import Account
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.cluster.objects import StorageClass, Volume, read_claim
from gpuspawner.model.homes.fullness import Fullness, Measurement
from gpuspawner.model.homes.gifts import Gift, check_can_be_given, checked_path, is_path_free, taken_back
from gpuspawner.model.homes.marks import has_expired
from gpuspawner.model.homes.mounts import move_runtime_folder
from gpuspawner.model.homes.records import HOMES, HomeRecords, folder
from gpuspawner.model.homes.sizes import must_grow, size_for, why_fixed
from gpuspawner.model.quantities import GIB, MIB
from gpuspawner.model.reasons import Reason, Refused
from gpuspawner.model.scheduling import expression, selects
from gpuspawner.sandbox.nodes import A100, gpu_node, node
from gpuspawner.scheduler.pods.extra_volumes import bring_along
from gpuspawner.scheduler.request import Assignment, Size, VolumeAffinity
from gpuspawner.scheduler.snapshot import Snapshot
from jupyterlab_gpuspawner import full_home
from jupyterlab_gpuspawner.home import names_in, size_of

from .builders import BORN, policy, request
from .test_ownership import FOR_ADA, ME, ORPHANED, claim, deleted, outcome


def volume(requested="10Gi", capacity="10Gi", mode="ReadWriteOnce", **spec):
    spec = {
        "accessModes": [mode],
        "resources": {"requests": {"storage": requested}},
        "volumeName": "pv",
        **spec,
    }
    return read_claim(
        {"metadata": {"name": "c"}, "spec": spec, "status": {"capacity": {"storage": capacity}}}
    )


def test_a_users_own_size_wins_and_then_the_largest_of_their_groups():
    rule = policy(homes={"size": "50Gi", "groups": {"a": "5Gi", "b": "20Gi"}, "users": {"Ada": "1Gi"}}).homes
    people = [("ada", "ab"), ("bob", "ab"), ("bob", "ac"), ("bob", "c")]
    assert [size_for(rule, *one) // GIB for one in people] == [1, 20, 5, 50]
    assert size_for(policy().homes, "ada", "ab") is None


def test_only_a_bound_claim_that_is_smaller_grows_and_only_if_its_class_allows():
    assert must_grow(volume(), 11 * GIB)
    assert not must_grow(volume(), 10 * GIB) and not must_grow(volume(), GIB)
    assert not must_grow(volume(capacity="20Gi"), 11 * GIB) and not must_grow(volume("20Gi"), 11 * GIB)
    assert not must_grow(volume(volumeName=None), 11 * GIB)
    home = volume(storageClassName="disk")
    assert "disk does not allow" in why_fixed(home, StorageClass("x", False, False))
    assert why_fixed(home, StorageClass("x", False, False, True)) is why_fixed(home, None) is None


def measured(total, used, free, home=None, **more):
    found = Measurement(total=int(total * GIB), used=int(used * GIB), free=int(free * GIB), **more)
    return Fullness.of(found, home or volume(), 0)


@pytest.mark.parametrize(
    ("found", "text", "warning"),
    [
        (measured(9.7, 4.85, 4.85), "50% full, with 4.8 GB of 9.7 GB", None),
        (measured(9.7, 9, 0.7), "92% full", "Your home is 92% full"),
        (measured(9.7, 9.2, 0), "100% full", "Your home is full"),  # ext4 keeps some blocks for root
        (measured(9.7, 1, 8.7, out_of_inodes=True), "10% full", "Your home has as many files"),
        # The node's disk, as under a hostPath volume, is not the home.
        (measured(900, 860, 40, counted=GIB), "10% full, with 1 GB of 10 GB", None),
        (measured(900, 100, 800, counted=12 * GIB), "120% full", "Your home is 120% full"),
        (
            measured(900, 899.5, 0.5, counted=GIB),
            "10% full",
            "The disk that your home shares has only 512 MB",
        ),
        (measured(900, 900, 0, counted=GIB), "10% full", "The disk that your home shares is full"),
        (measured(900, 9, 891, folder("folder/ada", ME), counted=GIB), "Your home holds 1 GB.", None),
        (measured(9.7, 9.7, 0).grown_to(20 * GIB), "49% full", None),
    ],
)
def test_fullness_is_the_homes_own_wherever_it_is_stored(found, text, warning):
    assert text in fullness_text(found)
    said = fullness_warning(found, 90)
    assert said.startswith(warning) if warning else said is None


def test_an_admin_with_a_full_home_is_not_sent_to_an_admin():
    assert for_admin(fullness_warning(measured(9.7, 9, 0.7), 90)).endswith(", or change the policy.")


def test_the_hub_learns_where_a_gift_would_hide_files_or_fail_to_mount(tmp_path, monkeypatch):
    for name in ("work/a.py", "thèse", "mounted/theirs", ".hidden"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "once-mounted").mkdir()
    (tmp_path / "link").symlink_to("once-mounted")
    monkeypatch.setenv("GPUSPAWNER_LASTING", f"{tmp_path}:{tmp_path}/mounted")
    found = measured(9.7, 1, 8.7, names=names_in(tmp_path))
    assert {name for name in [*os.listdir(tmp_path), "new"] if found.has(name)} == {"work", "thèse", "link"}


def test_a_shared_disk_gives_no_figure_until_the_files_are_counted():
    found = measured(900, 860, 40)
    assert found.shares_disk and fullness_text(found) is fullness_warning(found, 90) is None


def test_counting_takes_a_linked_file_once_and_leaves_out_what_is_mounted_or_linked_from_elsewhere(tmp_path):
    home = tmp_path / "home"
    for name in ("home/a/data", "home/team/theirs", "elsewhere/data"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(os.urandom(MIB))
    os.link(home / "a/data", home / "again")
    (home / "link").symlink_to(tmp_path / "elsewhere")
    assert size_of(home, {str(home / "team")}) // MIB == 1
    assert size_of(home, set()) // MIB == 2


def test_jupyters_runtime_files_leave_a_lasting_home_unless_the_site_has_placed_them():
    def pod(source, env=()):
        container = {"volumeMounts": [{"name": "h", "mountPath": "/home/jovyan"}], "env": list(env)}
        return {"volumes": [{"name": "h", source: {}}], "containers": [container]}

    move_runtime_folder(spec := pod("nfs"))
    [container], added = spec["containers"], spec["volumes"][-1]
    assert "emptyDir" in added and container["env"][0]["name"] == "JUPYTER_RUNTIME_DIR"
    assert container["volumeMounts"][-1] == {"name": added["name"], "mountPath": container["env"][0]["value"]}
    for spec in (pod("emptyDir"), pod("nfs", [{"name": "JUPYTER_RUNTIME_DIR", "value": "/x"}])):
        before = deepcopy(spec)
        move_runtime_folder(spec)
        assert spec == before


def test_jupyter_has_nothing_to_write_at_a_homes_second_start(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(tmp_path / ".jupyter"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    full_home.prepare(JupyterApp(), tmp_path)
    JupyterApp().migrate_config()
    assert (tmp_path / ".jupyter/migrated").read_text() == ""


@pytest.mark.parametrize(
    "path",
    [
        "",
        "/",
        "~",
        "/home",
        "..",
        "a/../..",
        ".ssh",
        "a/.local",
        "/usr/lib",
        "//etc/x",
        "a:b",
        "a\n",
        "x" * 201,
    ],
)
def test_a_gift_cannot_cover_the_system_or_a_hidden_folder(path):
    with pytest.raises(Refused):
        checked_path(path)


def test_a_gift_may_lie_in_the_home_but_covers_no_mount_and_is_in_no_other():
    assert [checked_path(one) for one in ("~/a b/", "./a//b", "/data/ada")] == ["a b", "a/b", "/data/ada"]
    mounts = ["/home/jovyan", "/home/jovyan/teams/x", "/data/"]
    paths = ["/home/jovyan/a", "/mnt/a", "/home/jovyan", "/home/jovyan/teams", "/data/a"]
    free = [is_path_free(path, "/home/jovyan", mounts) for path in paths]
    assert free == [True, True, False, False, False]


GIFT = Gift("bob", "from-ada", BORN, "hub", Account(7, BORN))


def test_a_gift_is_for_one_account_of_one_hub_and_for_none_until_the_hub_accepts_it():
    bob = replace(ME, user="renamed", account=GIFT.account)
    assert Gift.of(replace(ORPHANED, gift=GIFT.annotation())).is_for(bob)
    assert not GIFT.is_for(replace(bob, user="bob", account=Account(7, BORN + timedelta(days=1))))
    assert not GIFT.is_for(replace(bob, hub="other"))
    assert not replace(GIFT, account=None).is_for(replace(bob, user="bob"))
    for damaged in ("[]", "{", '{"at": 1}', replace(GIFT, path="/etc/x").annotation()):
        assert Gift.of(replace(ORPHANED, gift=damaged)) is None


@pytest.mark.parametrize("gift", [GIFT.annotation(), replace(GIFT, account=None).annotation(), "damaged"])
def test_a_given_home_does_not_expire_and_has_its_whole_time_again_when_taken_back(gift):
    home, later = replace(deleted(ORPHANED, keep_for=60), gift=gift), BORN + timedelta(days=400)
    assert not has_expired(home, "hub", 60, later)
    home = taken_back(home, later)
    assert [has_expired(home, "hub", 1, later + timedelta(seconds=s)) for s in (59, 60)] == [False, True]


@pytest.mark.parametrize("rule", ["refuse", "reuse", "fresh"])
def test_a_given_home_is_not_for_a_later_account_of_its_owners_name(rule):
    adopted = replace(ORPHANED, adoption=FOR_ADA.annotation())
    for home in (deleted(ORPHANED), ORPHANED, adopted, claim(user="ada", age=9)):
        assert outcome(replace(home, gift=GIFT.annotation()), when_owner_is_gone=rule).startswith("fresh")


def test_a_gift_does_not_pass_to_a_namesake_of_its_holder_without_being_taken_back():
    check_can_be_given(replace(ORPHANED, gift=replace(GIFT, account=None).annotation()))
    with pytest.raises(Refused) as refused:
        check_can_be_given(replace(ORPHANED, gift=GIFT.annotation()))
    assert refused.value.reason.code == "gift_already_given"


def test_an_owner_who_is_back_with_the_database_has_their_home_although_it_was_given():
    assert outcome(replace(deleted(claim(owner=ME)), gift=GIFT.annotation())) == "claim-ada"


def test_the_record_of_folders_keeps_a_gift():
    given = replace(folder("folder/ada", ME), gift=GIFT.annotation())
    assert HOMES.read(HOMES.next_secret(HomeRecords().with_folders([given]))).folders == {given.uid: given}


ZONE = "topology.kubernetes.io/zone"
NODES = {"cpu-a": "a", "cpu-b": "b", "gpu-a": "a", "gpu-b": "b"}


def in_zone(zone):
    return ({"matchExpressions": [expression(ZONE, "In", zone)]},) if zone else ()


@pytest.mark.parametrize(
    ("mode", "zone", "home_zone", "granted", "held_on", "result"),
    [
        ("ReadWriteMany", None, "a", "gpu-a", ["gpu-b"], set(NODES)),
        ("ReadWriteOnce", None, None, "gpu-a", [], {"gpu-a"}),
        ("ReadWriteOnce", None, None, "gpu-a", ["gpu-a"], {"gpu-a"}),
        ("ReadWriteOnce", None, None, "gpu-a", ["gpu-b"], "in_use"),
        ("ReadWriteOnce", None, None, "gpu-a", [None], "in_use"),
        ("ReadWriteOncePod", None, None, "gpu-a", ["gpu-a"], "in_use"),
        ("ReadWriteOnce", "b", None, "gpu-a", [], "elsewhere"),
        ("ReadWriteOnce", "b", "b", None, [], set(NODES)),  # the scheduler knows a volume's zone
        ("ReadWriteOnce", "b", "a", None, [], "elsewhere"),
        ("ReadWriteOnce", None, None, None, ["cpu-b"], {"cpu-b"}),
        ("ReadWriteOnce", None, "a", None, ["cpu-b"], "in_use"),
    ],
)
def test_a_gift_comes_along_only_where_the_pod_can_still_start(
    mode, zone, home_zone, granted, held_on, result
):
    manifests = [gpu_node(name, A100, 4) if "gpu" in name else node(name) for name in NODES]
    for one in manifests:
        one["metadata"]["labels"][ZONE] = NODES[one["metadata"]["name"]]
    inventory = Inventory.of({"kind": "Node", **one} for one in manifests)
    inventory.volumes["pv"] = Volume(None, in_zone(zone))
    own = (VolumeAffinity(in_zone(home_zone), Reason("node_avoided")),) if home_zone else ()
    asked, spec = replace(request(), affinities=own), {"containers": [{}]}
    assignment = Assignment(Size(), count=1, node=granted) if granted else Assignment(Size())

    why = bring_along(spec, volume(mode=mode), held_on, asked, assignment, Snapshot(policy(), inventory))

    assert (
        why or {name for name, one in inventory.nodes.items() if selects(spec, name, one.labels)}
    ) == result
    assert not why or spec == {"containers": [{}]}


def test_a_gift_without_a_volume_is_left_out_since_its_pod_would_never_be_scheduled():
    lost = read_claim({"metadata": {"name": "c"}, "spec": {"volumeName": "pv"}, "status": {"phase": "Lost"}})
    for home in (lost, volume(volumeName=None)):
        now = Snapshot(policy(), Inventory())
        assert bring_along({"containers": [{}]}, home, [], request(), Assignment(Size()), now) == "no_volume"
