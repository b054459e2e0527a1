"""Nobody exceeds a limit: by any route, in any race, across restarts."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import wait_for
from tests.support.manifests import (
    GPU,
    card,
    gpu_pods,
    gpus_of,
    offered,
    pod_of,
    remove_pod,
    stop_all,
)
from tests.support.queueing import usage

A100 = {"profile": "a100"}
POLICY = {
    "queue": {"enabled": False},
    "profiles": [
        {"slug": "cpu"},
        {"slug": "a100", "display_name": "A100", "gpu": {"model": "A100", "counts": [1, 2, 4]}},
        {"slug": "t4", "gpu": {"model": "t4"}},
        {"slug": "slice", "gpu": {"mig_profile": "3g.40gb"}},
        {"slug": "costly", "display_name": "Costly", "gpu": {"model": "A100"}, "groups": ["funded"]},
    ],
    "limits": {
        "groups": {
            "vision": {"gpus": 2, "total_gpus": 3},
            "course": {"gpus": 2, "gpus_by_model": {"a100": 0}},
        },
        "users": {"boss": {"gpus": 8}},
    },
}
HOOKS = """
def modify(spawner, pod):
    limits = pod.spec.containers[0].resources.limits
    if spawner.user.name == "greedy" and spawner.name == "hooked":
        limits["nvidia.com/gpu"] = int(limits.get("nvidia.com/gpu", 0)) + 1
    return pod
c.KubeSpawner.modify_pod_hook = modify
"""


@pytest.fixture(scope="module")
def shared_hub(start_module_hub):
    return start_module_hub(POLICY, HOOKS)


@pytest.fixture
def hub(shared_hub):
    yield shared_hub
    stop_all(shared_hub)


def race(hub, requests):
    for user, _, _ in requests:
        hub.add_user(user)
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(lambda request: hub.spawn(*request), requests))


def test_ten_spawns_at_once_give_one_gpu_every_round_and_after_a_kill(hub):
    for round_ in range(4):
        results = race(hub, [("racer", A100, f"s{n}") for n in range(10)])
        assert sum(result.ready for result in results) == 1
        assert len(gpu_pods(hub)) == 1
        if round_ == 2:
            hub.kill()
            hub.start()
            results = race(hub, [("racer", A100, f"t{n}") for n in range(10)])
            assert all("your limit is 1 GPU and you already hold 1" in result.message for result in results)
            assert len(gpu_pods(hub)) == 1
        stop_all(hub)


def test_a_group_total_binds_every_member_even_one_with_their_own_limit(hub):
    users = ["v1", "v2", "v3", "v4", "boss"]
    for user in users:
        hub.add_user(user, ["vision"])
    results = race(hub, [(user, A100, "") for user in users])
    assert sum(result.ready for result in results) == len(gpu_pods(hub)) == 3
    refused = hub.spawn("boss", A100, "more")
    assert "your group vision has a limit of 3 GPUs in total and already holds 3" in refused.message
    hub.api("DELETE", "groups/vision/users", json={"users": ["boss"]})


def test_slices_and_replicas_count_as_their_exact_fractions(hub):
    assert hub.spawn("frac", {"profile": "slice"}).ready
    assert hub.spawn("frac", {"profile": "t4"}, "b").ready
    assert hub.spawn("frac", {"profile": "t4"}, "c").ready
    assert "you already hold 13/14" in hub.spawn("frac", {"profile": "t4"}, "d").message


def test_a_limit_on_one_model_leaves_the_others_open(hub):
    hub.add_user("student", ["course"])
    assert hub.spawn("student", A100).code == "no_allowance"
    assert hub.spawn("student", {"profile": "t4"}).ready


def post_form(hub, session, fields):
    return session.post(f"{hub.url}/hub/spawn", data={**fields, "_xsrf": session.cookies["_xsrf"]})


def test_a_non_member_is_refused_by_form_link_rest_and_saved_options(hub):
    sentence = "Costly is only for members of funded; ask your administrator for access."
    session = hub.login("outsider")
    assert card(hub, "outsider", "costly")["reason"] == sentence
    post_form(hub, session, {"profile": "costly"})
    assert sentence in hub.follow("outsider").message
    session.get(f"{hub.url}/hub/spawn?profile=costly")
    assert sentence in hub.follow("outsider").message
    assert sentence in hub.spawn("outsider", {"profile": "costly"}).message

    hub.add_user("outsider", ["funded"])
    assert hub.spawn("outsider", {"profile": "costly"}).ready
    hub.stop("outsider")
    hub.api("DELETE", "groups/funded/users", json={"users": ["outsider"]})
    assert sentence in hub.spawn("outsider").message
    assert not hub.pods()


def test_a_link_and_the_form_are_held_to_the_limit(hub):
    session = hub.login("linker")
    session.get(f"{hub.url}/hub/spawn?profile=a100&gpus=2")
    assert hub.follow("linker").code == "over_limit"
    post_form(hub, session, {"profile": "a100", "gpus--a100": "4"})
    assert hub.follow("linker").code == "over_limit"
    session.get(f"{hub.url}/hub/spawn?opt-profile=a100&opt-gpus=1")
    assert hub.follow("linker").ready
    assert gpus_of(pod_of(hub, "linker")) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"profile": "h200"}, "There is no profile called 'h200'; choose cpu, a100, t4 or slice."),
        ({"profile": ["a100"]}, "There is no profile called ['a100']"),
        ({"profile": "%s {0} <b>"}, "There is no profile called '%s {0} <b>'"),
        ({"profile": "a100", "gpus": 3}, "A100 does not come with 3 GPUs; ask for 1, 2 or 4."),
        ({"profile": "a100", "gpus": 0}, "A100 does not come with 0 GPUs"),
        ({"profile": "a100", "gpus": -1}, "The number of GPUs cannot be -1"),
        ({"profile": "a100", "gpus": 10**12}, "The number of GPUs cannot be 1000000000000"),
        ({"profile": "a100", "gpus": True}, "The number of GPUs cannot be True"),
        ({"profile": "a100", "gpus": 1.5}, "The number of GPUs cannot be 1.5"),
        ({"profile": "a100", "gpus": "two"}, "The number of GPUs cannot be 'two'"),
        ({"profile": "cpu", "gpus": 1}, "cpu comes without a GPU"),
        ({"profile": "a100", "image": "evil/image"}, "A100 has no image called 'evil/image'"),
    ],
)
def test_bad_options_are_refused_in_a_sentence(hub, options, words):
    assert words in hub.spawn("fuzzer", options).message
    assert not hub.pods()


def test_options_that_are_not_an_object_start_nothing_and_block_nothing(hub):
    assert not hub.spawn("lister", ["a100"]).ready
    assert not hub.pods()
    assert hub.spawn("lister", A100).ready


def test_no_number_of_refusals_exits_the_hub_or_counts_as_failure(hub):
    log_before = len(hub.log())
    for _ in range(12):
        assert not hub.spawn("stubborn", {"profile": "a100", "gpus": 4}).ready
    assert not re.search("consecutive spawn", hub.log()[log_before:])
    assert hub.spawn("stubborn", A100).ready


def test_a_hook_cannot_add_gpus_past_the_limit(hub):
    assert "your limit is 1 GPU" in hub.spawn("greedy", A100, "hooked").message
    assert not hub.pods()
    assert hub.spawn("greedy", A100).ready  # the assumption was given back


def test_a_terminating_pod_still_counts(hub, cluster):
    assert hub.spawn("slow", A100).ready
    name = pod_of(hub, "slow")["metadata"]["name"]
    cluster.core.patch_namespaced_pod(
        name, hub.namespace, {"metadata": {"finalizers": ["test.example/hold"]}}
    )
    try:
        hub.api("DELETE", "users/slow/server")
        wait_for(lambda: pod_of(hub, "slow") is None)
        assert hub.spawn("slow", A100, "other").code == "limit_in_use"
    finally:
        cluster.core.patch_namespaced_pod(
            name, hub.namespace, [{"op": "remove", "path": "/metadata/finalizers"}]
        )


def test_cancelling_a_spawn_frees_its_gpu_and_leaves_no_pod(hub):
    for n in range(5):
        hub.begin_spawn("fickle", A100, f"s{n}")
        hub.stop("fickle", f"s{n}")
    wait_for(lambda: not hub.pods())
    wait_for(lambda: offered(hub, "fickle")["limits"][0]["used"] == 0)
    assert hub.spawn("fickle", A100).ready


def test_users_see_their_use_and_limit_as_enforced(hub):
    hub.add_user("seer", ["vision"])
    assert hub.spawn("seer", {"profile": "a100", "gpus": 2}).ready
    page = offered(hub, "seer")
    assert [(limit["group"], limit["used"], limit["limit"]) for limit in page["limits"]] == [
        (None, 2, 2),
        ("vision", 2, 3),
    ]
    assert card(hub, "seer", "a100")["reason"] in hub.spawn("seer", A100, "more").message


def test_an_orphan_counts_against_its_owner_and_is_shown_to_the_admin(hub, cluster):
    metadata = {
        "name": "jupyter-lost--old",
        "labels": {"component": "singleuser-server"},
        "annotations": {"hub.jupyter.org/username": "lost", "hub.jupyter.org/servername": "old"},
    }
    container = {"name": "work", "image": "work", "resources": {"limits": {GPU: "1"}}}
    spec = {"nodeName": "a100-1", "containers": [container]}
    cluster.core.create_namespaced_pod(hub.namespace, {"metadata": metadata, "spec": spec})
    try:
        wait_for(lambda: offered(hub, "lost")["held"])
        assert hub.spawn("lost", A100).code == "limit_in_use"
        assert "jupyter-lost--old holds 1 GPU for lost" in hub.login("admin").get(f"{hub.url}/hub/spawn").text
        assert "jupyter-lost" not in hub.login("bystander").get(f"{hub.url}/hub/spawn").text
        assert "lost track of" in hub.login("lost").get(f"{hub.url}/hub/spawn").text
    finally:
        remove_pod(cluster, hub.namespace, metadata["name"])


def test_a_bad_reload_keeps_the_last_good_policy_and_says_so(hub):
    try:
        hub.set_policy({**POLICY, "limits": {"default": {"gpus": 2}}})
        assert hub.spawn("editor", {"profile": "a100", "gpus": 2}).ready
        for broken, words in [
            ("limits:\n  default: {gpu: 8}\n", "policy.yaml:2: limits.default.gpu"),
            ("", "empty"),
        ]:
            hub.set_policy(broken)
            assert "your limit is 2 GPUs" in hub.spawn("editor", A100, "more").message
            assert words in offered(hub, "editor")["problems"][0]
        assert "the last good one stays in force" in hub.log()
    finally:
        hub.set_policy(POLICY)
    assert offered(hub, "editor")["problems"] == []


def test_a_hub_grants_no_gpu_before_its_first_good_policy_and_keeps_that_across_a_restart(start_hub):
    hub = start_hub("")
    assert hub.spawn("ada", {"profile": "a100-40gb"}).code == "bad_policy"
    assert hub.spawn("ada", {"profile": "cpu"}).ready
    hub.set_policy({"limits": {"users": {"barred": {"gpus": 0}}}})
    assert hub.spawn("bob", {"profile": "a100-40gb"}).ready
    assert usage(hub)  # which waits until all is written
    hub.set_policy("")
    hub.restart()
    assert hub.spawn("barred", {"profile": "a100-40gb"}).code == "no_allowance"
    assert hub.spawn("cy", {"profile": "a100-40gb"}).ready
    assert "the last good one stays in force" in offered(hub, "cy")["problems"][0]


def test_the_api_needs_the_scope_for_the_user_it_describes(hub):
    own, narrow = hub.token("curious"), hub.token("curious", ["read:users:name!user"])
    hub.add_user("other")
    assert hub.api("GET", "gpu/profiles", own).json()["limits"][0]["limit"] == 1
    assert hub.api("GET", "gpu/profiles", "").status_code == 403
    assert hub.api("GET", "gpu/profiles", narrow).status_code == 403
    known, unknown = (hub.api("GET", f"gpu/profiles?user={name}", own) for name in ("other", "nobody"))
    assert (known.status_code, known.text) == (403, unknown.text)
