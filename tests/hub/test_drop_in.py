"""A hub's own KubeSpawner settings keep working, and the GPUs they ask for fall under the limits."""

import time

import pytest

from gpuspawner.sandbox.nodes import T4, gpu_node
from gpuspawner.sandbox.stand_ins import simulated_node
from tests.support import wait_for
from tests.support.gates import closed_gate
from tests.support.manifests import card, env_of, gpus_of, mounts_of, offered, pod_of, stop_all

ONE_LINE = """
c.pop("GPUSpawnerHub", None)  # undoes the sandbox's configure(c)
c.JupyterHub.spawner_class = "gpuspawner"
"""
PROFILE_LIST = """
def gpus(count):
    return {"extra_resource_limits": {"nvidia.com/gpu": count}}
c.KubeSpawner.image = "example.org/lab:1"
c.KubeSpawner.mem_guarantee = "1G"
c.KubeSpawner.profile_list = [
    {"display_name": "Small one", "description": "<em>Two</em> cores", "kubespawner_override": {"mem_limit": "2G"}},
    {
        "display_name": "GPU",
        "kubespawner_override": {"node_selector": {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB"}},
        "profile_options": {
            "gpus": {
                "display_name": "Cards",
                "choices": {
                    "two": {"display_name": "Two", "kubespawner_override": gpus(2)},
                    "one": {"display_name": "One", "kubespawner_override": gpus("1")},
                },
            },
            "image": {
                "display_name": "Image",
                "choices": {"torch": {"display_name": "Torch", "kubespawner_override": {"image": "example.org/torch:1"}}},
                "unlisted_choice": {
                    "enabled": True,
                    "display_name": "Own image",
                    "validation_regex": "^example.org/",
                    "validation_message": "use one from example.org",
                    "kubespawner_override": {"image": "{value}"},
                },
            },
        },
    },
    {"display_name": "Huge", "kubespawner_override": gpus(4)},
    {"display_name": "Hooked", "kubespawner_override": {"privileged": True, "allow_privilege_escalation": True}},
    {"display_name": "Staff", "allowed_groups": ["Org:Staff"]},
    {
        "display_name": "Sized",
        "profile_options": {
            "size": {
                "choices": {
                    "large": {"default": True, "allowed_groups": ["Org:Staff"], "kubespawner_override": {"mem_limit": "8G"}},
                    "small": {"kubespawner_override": {"mem_limit": "2G"}},
                },
                "unlisted_choice": {"enabled": True, "allowed_groups": [], "kubespawner_override": {"mem_limit": "{value}"}},
            },
        },
    },
]
def before(spawner):
    spawner.environment["GREETING"] = "hello " + spawner.user.name
def modify(spawner, pod):
    if spawner.user_options.get("profile") == "hooked":
        pod.spec.containers[0].resources.limits["nvidia.com/gpu"] = spawner.user_options["n"]
    return pod
c.KubeSpawner.pre_spawn_hook = before
c.KubeSpawner.modify_pod_hook = modify
c.KubeSpawner.post_stop_hook = lambda spawner: spawner.log.warning("goodbye %s", spawner.user.name)
"""


@pytest.fixture(scope="module")
def shared_hub(start_module_hub):
    return start_module_hub(config=PROFILE_LIST + ONE_LINE)


@pytest.fixture
def hub(shared_hub):
    yield shared_hub
    stop_all(shared_hub)


def test_start_up_logs_the_profile_that_the_limits_leave_unusable(hub):
    wait_for(lambda: "Nobody can start the profile Huge" in hub.log())
    assert hub.log().count("Nobody can start") == 1


def test_profiles_hooks_and_settings_apply_as_before(hub):
    assert hub.spawn("ada").ready
    container = pod_of(hub, "ada")["spec"]["containers"][0]
    assert (container["image"], env_of(container)["GREETING"]) == ("example.org/lab:1", "hello ada")
    assert not {"CONDA_ENVS_DIRS", "PYTHONNOUSERSITE"} & env_of(container).keys()
    assert container["resources"]["limits"] == {"memory": "2147483648"}
    hub.stop("ada")
    assert "goodbye ada" in hub.log()
    assert "unhandled user_options" not in hub.log()


def test_the_form_keeps_the_options_and_disables_the_choice_that_is_over_the_limit(hub):
    page = hub.login("ada").get(f"{hub.url}/hub/spawn").text
    assert "<em>Two</em> cores" in page
    assert 'name="profile-option-gpu--gpus"' in page and ">Two (over the limit)<" in page
    assert "8 of 8 free" in page
    assert "data-refresh=" not in page  # without configure(c) there is no API to ask


def test_gpus_from_profile_options_fall_under_the_limit(hub):
    assert hub.spawn("ada", {"profile": "gpu"}).code == "over_limit"
    session = hub.login("ada")
    fields = {
        "profile": "gpu",
        "profile-option-gpu--gpus": "one",
        "profile-option-gpu--image": "unlisted-choice",
        "profile-option-gpu--image--unlisted-choice": "example.org/mine:2",
    }
    session.post(f"{hub.url}/hub/spawn", data={**fields, "_xsrf": session.cookies["_xsrf"]})
    assert hub.follow("ada").ready
    pod = pod_of(hub, "ada")
    assert (gpus_of(pod), pod["spec"]["containers"][0]["image"]) == (1, "example.org/mine:2")
    assert hub.spawn("ada", {"profile": "gpu", "gpus": "one"}, "more").code == "limit_in_use"


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        ({"gpus": "ten"}, "Cards cannot be 'ten'; choose two or one."),
        ({"gpus": ["one"]}, "Cards cannot be ['one']; choose two or one."),
        ({"image--unlisted-choice": "evil/x"}, "Image cannot be 'evil/x'; use one from example.org."),
        ({"gpus--unlisted-choice": "9"}, "Cards cannot be typed in; choose from its list."),
    ],
)
def test_bad_profile_options_are_refused_in_a_sentence(hub, options, sentence):
    assert hub.spawn("ada", {"profile": "gpu", **options}).message.endswith(sentence)


def test_gpus_that_a_hook_adds_are_allowed_up_to_the_limit(hub):
    assert hub.spawn("ada", {"profile": "hooked", "n": 2}).code == "over_limit"
    assert hub.spawn("ada", {"profile": "hooked", "n": 1}).ready
    assert not hub.spawn("ada", {"profile": "hooked", "n": 1}, "more").ready
    assert "The container notebook is privileged, so it sees every GPU" in hub.log()


def test_allowed_groups_keeps_profiles_and_choices_for_their_members(hub):
    def memory(user):
        assert hub.spawn(user, {"profile": "sized"}, "sized").ready
        return pod_of(hub, user, "sized")["spec"]["containers"][0]["resources"]["limits"]["memory"]

    hub.add_user("member", ["org:staff"])
    assert hub.spawn("ada", {"profile": "staff"}).code == "profile_restricted"
    assert hub.spawn("member", {"profile": "staff"}).ready
    assert hub.spawn("ada", {"profile": "sized", "size": "large"}).code == "no_such_choice"
    assert hub.spawn("ada", {"profile": "sized", "size--unlisted-choice": "9G"}).code == "choice_not_typed"
    assert (memory("ada"), memory("member")) == (str(2 * 2**30), str(8 * 2**30))
    assert 'value="large"' not in hub.login("ada").get(f"{hub.url}/hub/spawn").text


OWN_TEMPLATE = """
async def profiles(spawner):
    return [{"display_name": "For " + spawner.user.name, "slug": "mine",
             "kubespawner_override": {"extra_resource_limits": lambda s: {"nvidia.com/gpu": 1}}}]
c.KubeSpawner.profile_list = profiles
c.KubeSpawner.profile_form_template = "{% for p in profile_list %}<p id=own>{{ p.display_name }}</p>{% endfor %}"
c.KubeSpawner.volumes = {}
"""


def test_a_callable_list_its_own_template_and_no_storage_are_respected(start_hub):
    hub = start_hub(config=OWN_TEMPLATE)
    assert "<p id=own>For ada</p>" in hub.login("ada").get(f"{hub.url}/hub/spawn").text
    assert hub.spawn("ada", {"profile": "mine"}).ready
    assert "/home/jovyan" not in mounts_of(pod_of(hub, "ada")) and not hub.claims()
    assert hub.spawn("ada", {"profile": "mine"}, "more").code == "limit_in_use"


OWN_FORM = """
c.Spawner.options_form = "<input name=cards>"
c.Spawner.options_from_form = lambda form: {"cards": int(form["cards"][0])}
def before(spawner):
    spawner.extra_resource_limits = {"nvidia.com/gpu": spawner.user_options["cards"]}
c.Spawner.pre_spawn_hook = before
"""


def test_a_hand_made_form_works_under_the_limits(start_hub):
    hub = start_hub(config=OWN_FORM)
    assert hub.spawn("ada", {"cards": 2}).code == "over_limit"
    assert hub.spawn("ada", {"cards": 1}).ready
    assert gpus_of(pod_of(hub, "ada")) == 1


BY_GROUP = """
c.Spawner.group_overrides = {
    "gpu": {"groups": ["lab"], "spawner_override": {"extra_resource_limits": {"nvidia.com/gpu": 2}}},
}
"""


def test_the_form_foresees_gpus_from_group_overrides(start_hub):
    hub = start_hub(config=BY_GROUP)
    hub.add_user("ada", ["lab"])
    assert offered(hub, "bob")["profiles"][0]["slug"] == "cpu"
    assert card(hub, "ada", "default")["reason"] in hub.spawn("ada").message
    assert hub.spawn("ada", {"profile": "cpu"}).ready
    assert gpus_of(pod_of(hub, "ada")) == 0


DEPENDS_ON_THE_USER = """
def profiles(spawner):
    sized = {"display_name": "Sized", "kubespawner_override": {"mem_limit": lambda s: s.quota}}
    return [sized] if spawner.user.name == "member" else []
c.KubeSpawner.profile_list = profiles
c.Spawner.pre_spawn_hook = lambda spawner: setattr(spawner, "quota", "1G")
c.KubeSpawner.volumes = [{"name": "work", "hostPath": {"path": "/srv/work"}}]
c.KubeSpawner.volume_mounts = [{"name": "work", "mountPath": "/home/jovyan/work"}]
"""


def test_an_empty_list_offers_no_gpus_and_an_override_that_needs_a_hook_still_gets_a_card(start_hub):
    hub = start_hub(config=DEPENDS_ON_THE_USER)
    assert not hub.spawn("outsider", {"profile": "a100-40gb"}).ready
    assert card(hub, "member", "sized")["available"]
    assert hub.spawn("member", {"profile": "sized"}).ready
    assert not hub.claims()  # it has storage of its own


OWN_START = """
from gpuspawner import GPUSpawner
from tests.support.gates import pass_gate
class Site(GPUSpawner):
    async def start(self):
        self.mem_limit = "4G"
        return await super().start()
    def options_from_form(self, fields):
        return {"theme": "dark"}
async def add_card(spawner, pod):
    await pass_gate("pod-" + spawner.user.name)
    pod.spec.containers[0].resources.limits["nvidia.com/gpu"] = "1"
    return pod
def before(spawner):
    spawner.start_timeout = 2 if spawner.user.name in ("hasty", "witness") else 300
c.JupyterHub.spawner_class = Site
c.KubeSpawner.modify_pod_hook = add_card
c.Spawner.pre_spawn_hook = before
"""


def autoscaler_says(hub, user, reason):
    """A simulated cluster-autoscaler's answer to a pending pod."""
    metadata = wait_for(lambda: pod_of(hub, user))["metadata"]
    about = {"kind": "Pod", **{key: metadata[key] for key in ("name", "namespace", "uid")}}
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    event = {
        "involvedObject": about,
        "type": "Normal",
        "reason": reason,
        "message": reason,
        "lastTimestamp": now,
    }
    hub.core.create_namespaced_event(hub.namespace, {"metadata": {"generateName": "scale-"}, **event})
    return metadata["uid"]


def test_a_subclass_waits_past_start_timeout_and_a_pool_that_nobody_declared_still_grows(start_hub, cluster):
    hub = start_hub(config=OWN_START, nodes=[gpu_node("first", T4, 1)])
    cluster.core.patch_node("first", {"spec": {"providerID": "gce://project/zone/first"}})
    session = hub.login("ada")
    session.post(f"{hub.url}/hub/spawn", data={"profile": "t4", "_xsrf": session.cookies["_xsrf"]})
    assert hub.follow("ada").ready
    assert hub.server("ada")["user_options"] == {"profile": "t4", "theme": "dark"}

    assert card(hub, "bob", "t4")["waits"]  # a profile of ours starts nodes only in declared pools
    hub.begin_spawn("bob", {})
    uid = autoscaler_says(hub, "bob", "TriggeredScaleUp")
    cluster.core.create_node(simulated_node(gpu_node("second", T4, 1)))
    assert hub.follow("bob").ready
    assert pod_of(hub, "bob")["metadata"]["uid"] == uid

    hub.begin_spawn("eve", {})
    autoscaler_says(hub, "eve", "NotTriggerScaleUp")
    wait_for(lambda: offered(hub, "eve")["queue_length"] == 1 and not pod_of(hub, "eve"))
    hub.begin_spawn("hasty", {})
    wait_for(lambda: offered(hub, "eve")["queue_length"] == 2)
    with closed_gate(hub, "pod-witness"):  # who began later, with the same timeout, and is not in line
        assert "did not start within" in hub.spawn("witness", {"profile": "cpu"}).message
    assert offered(hub, "eve")["queue_length"] == 2 and not pod_of(hub, "hasty")
    hub.stop("ada")
    assert hub.follow("eve").ready
