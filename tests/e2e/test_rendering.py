"""What Helm makes of the charts and of an admin's values."""

import json

import pytest
import yaml

from gpuspawner.model.devices.labels import GPU_NODE_LABELS
from gpuspawner.model.policy.text import read_policy
from gpuspawner.model.scheduling import selects, tolerates
from gpuspawner.scheduler.admission.images import public_images
from tests.e2e import charts
from tests.e2e.harness import ROOT, HarnessError, run
from tests.e2e.harness.daemons import KUBECONFIG

EXAMPLES = sorted((ROOT / "hub-config" / "policies").glob("*.yaml"))
AWKWARD = """
profiles:
  - {slug: any, gpu: {}, cpu: 0.5, groups: [2024], description: "no"}
  - {slug: 4090, gpu: {model: 4090, counts: [1, 1024]}, images: [{name: lab/old:1, cuda: "12.10"}]}
  - {slug: root, groups: [], kubespawner_override: {uid: 1000000, environment: {GONE: null}}}
limits:
  default: {gpus: 0}
  groups: {vision: {total_gpus: 1000000}, "1:20": {}}
  users: {"007": {gpus: 1/7}, "no": {gpus: 0.25}}
check_availability: false
"""
LOGIN = {"config": {"JupyterHub": {"authenticator_class": "github"}}}
OUR_IMAGE = {"image": {"name": "lab/hub", "tag": "1"}}
# The small hub has no defaults for these.
Z2JH = {"hub": OUR_IMAGE | LOGIN, "proxy": {"chp": {"image": {"name": "lab/proxy", "tag": "1"}}}}


@pytest.fixture(scope="module")
def umbrella(tmp_path_factory):
    return charts.umbrella_chart(tmp_path_factory.mktemp("charts"))


def render(values, chart=charts.ADD_ON):
    text = values if isinstance(values, str) else json.dumps(values)
    output = run("helm", "template", "campus", chart, "--namespace=lab", "--values=-", input=text)
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(output) if item}


def puller(policy=None, **settings):
    daemons = render({"policy": policy or {}, "prePuller": settings}).get(
        ("DaemonSet", "campus-gpuspawner-puller")
    )
    return daemons and daemons["spec"]["template"]["spec"]


def pulled(spec):
    return [container["image"] for container in spec["containers"]]


def indented(text, depth):
    return "".join(" " * depth + line for line in text.splitlines(keepends=True))


def test_helm_lint_is_clean(umbrella):
    reports = [
        run("helm", "lint", "--strict", charts.ADD_ON),
        run("helm", "lint", "--strict", umbrella, "--values=-", input=json.dumps({"jupyterhub": Z2JH})),
    ]
    assert [line for report in reports for line in report.splitlines() if line.startswith("[")] == []


@pytest.mark.parametrize(
    "text",
    [*(path.read_text() for path in EXAMPLES), AWKWARD],
    ids=[*(path.stem for path in EXAMPLES), "awkward"],
)
def test_a_policy_means_the_same_after_either_chart(umbrella, text):
    alone = render(f"policy:\n{indented(text, 2)}")
    within = render(f"jupyterhub: {json.dumps(Z2JH)}\ngpuspawner:\n  policy:\n{indented(text, 4)}", umbrella)

    for objects in (alone, within):
        rendered = objects["ConfigMap", "gpuspawner-policy"]["data"]["policy.yaml"]
        assert read_policy(rendered.encode(), "").policy == read_policy(text.encode(), "").policy
        assert "e+" not in rendered


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ("polcy: {}", "polcy"),
        ("policy: {limits: {users: {alice: {gpu: 8}}}}", "gpu"),
        ("policy: {profiles: [{slug: a, gpu: {modle: A100}}]}", "modle"),
        ("policy: {profiles: [{slug: a, gpu: null}]}", "gpu"),
        ("policy: {profiles: [{slug: a, gpu: {counts: [1.5]}}]}", "counts"),
        ("prePuller: {extraTolerations: [{kee: spot}]}", "kee"),
        ("quota: {nvidia.com/gpus: 8}", "nvidia.com/gpus"),
    ],
)
def test_helm_rejects_a_typo_in_either_chart(umbrella, values, named):
    with pytest.raises(HarnessError, match=f"(?s)schema.*{named}"):
        render(values)
    with pytest.raises(HarnessError, match=f"(?s)schema.*{named}"):
        render({"jupyterhub": Z2JH, "gpuspawner": yaml.safe_load(values)}, umbrella)


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        ({"jupyterhub": Z2JH, "policy": {}}, "policy"),
        ({"jupyterhub": Z2JH | {"hub": LOGIN}}, "set jupyterhub.hub.image"),
        (
            {"jupyterhub": Z2JH | {"hub": OUR_IMAGE | LOGIN | {"extraVolumes": [{"name": "mine"}]}}},
            "copy the entries",
        ),
        ({"jupyterhub": Z2JH, "gpuspawner": {"policyConfigMap": "other"}}, "mount the ConfigMap other"),
    ],
    ids=["misplaced-policy", "stock-image", "replaced-list", "renamed-policy"],
)
def test_the_umbrella_refuses_values_that_would_leave_the_hub_without_gpuspawner(umbrella, values, advice):
    with pytest.raises(HarnessError, match=advice):
        render(values, umbrella)


def named(authenticator, **more):
    return {"config": {"JupyterHub": {"authenticator_class": authenticator}, **more}}


def python(code):
    return {"extraConfig": {"login": code}}


@pytest.mark.parametrize(
    "hub",
    [
        {},
        named("Dummy"),
        named("jupyterhub.auth.DummyAuthenticator", DummyAuthenticator={"password": ""}),
        named("dummy", Authenticator={"allowed_users": ["ada"]}),
        named(None),
        python("# c.JupyterHub.authenticator_class = 'github'"),
        python("c.DummyAuthenticator.password = ''  # later"),
        LOGIN | python("c.JupyterHub.authenticator_class = 'dummy'  # for now"),
    ],
)
def test_the_umbrella_refuses_a_hub_that_anyone_could_log_in_to_and_says_how(umbrella, hub):
    with pytest.raises(HarnessError, match=r"(?s)Choose how people log in.*JupyterHub.authenticator_class"):
        render({"jupyterhub": Z2JH | {"hub": OUR_IMAGE | hub}}, umbrella)


@pytest.mark.parametrize(
    "hub",
    [
        named("null"),
        {"config": {"DummyAuthenticator": {"password": "a long secret"}}},
        python("import os\nc.DummyAuthenticator.password = os.environ['PASSWORD']"),
        python("from campus import Login\nc.JupyterHub.authenticator_class = Login"),
        {
            "extraFiles": {
                "login": {
                    "mountPath": "/usr/local/etc/jupyterhub/jupyterhub_config.d/login.py",
                    "stringData": "c.JupyterHub.authenticator_class = 'github'",
                }
            }
        },
    ],
)
def test_the_umbrella_accepts_a_login_however_it_was_chosen(umbrella, hub):
    assert ("Deployment", "hub") in render({"jupyterhub": Z2JH | {"hub": OUR_IMAGE | hub}}, umbrella)


def test_the_umbrella_lets_the_hub_read_whatever_egress_the_admin_lists_and_limits_no_open_hub(umbrella):
    def policies(**settings):
        objects = render({"jupyterhub": Z2JH | {"hub": Z2JH["hub"] | {"networkPolicy": settings}}}, umbrella)
        return [objects.get(("NetworkPolicy", name)) for name in ("hub", "campus-gpuspawner-readings")]

    theirs, ours = policies(egress=[{"ports": [{"port": 5432}]}])

    assert ours["spec"]["podSelector"] == theirs["spec"]["podSelector"]
    assert (
        ours["spec"]["egress"]
        == yaml.safe_load(charts.Z2JH_VALUES.read_text())["hub"]["networkPolicy"]["egress"]
    )
    assert policies(enabled=False) == [None, None]


@pytest.mark.parametrize(("prefix", "account"), [("", "hub"), ("lab", "lab-hub")])
def test_the_umbrella_finds_the_hubs_account_and_image(umbrella, prefix, account):
    objects = render({"jupyterhub": Z2JH | {"fullnameOverride": prefix}}, umbrella)
    test = objects["Pod", "campus-gpuspawner-test"]["spec"]

    assert ("ServiceAccount", account) in objects
    for binding in [("RoleBinding", "campus-gpuspawner"), ("ClusterRoleBinding", "campus.lab.gpuspawner")]:
        assert objects[binding]["subjects"] == [
            {"kind": "ServiceAccount", "name": account, "namespace": "lab"}
        ]
    assert (test["serviceAccountName"], pulled(test)) == (account, ["lab/hub:1"])


def test_the_hub_gets_the_rights_for_jobs_only_when_they_are_on():
    def resources(policy):
        role = render({"policy": policy})["Role", "campus-gpuspawner"]
        return {resource for rule in role["rules"] for resource in rule["resources"]}

    always = {"persistentvolumeclaims", "secrets", "resourceclaims", "resourceclaimtemplates"}
    assert resources({}) == resources({"jobs": {"enabled": False}}) == always
    assert resources({"jobs": {"enabled": True}}) - resources({}) == {
        "jobs",
        "configmaps",
        "pods/log",
        "pods/exec",
        "services",
        "networkpolicies",
    }


def test_the_pre_puller_pulls_the_gpu_profiles_images_or_else_the_default():
    public = public_images("5.5.0")[0].name
    cpu = {"slug": "cpu", "images": [{"name": "lab/cpu:1"}]}
    named = {"slug": "named", "gpu": {}, "images": [{"name": "lab/a:1"}, {"name": "lab/b:1"}]}
    overridden = {"slug": "overridden", "gpu": {}, "kubespawner_override": {"image": "lab/a:1"}}

    assert pulled(puller()) == [public]
    assert pulled(puller(defaultImage="lab/own:1")) == ["lab/own:1"]
    assert pulled(puller({"profiles": [cpu, named, overridden]})) == ["lab/a:1", "lab/b:1"]
    assert pulled(puller({"profiles": [overridden, {"slug": "any", "gpu": {}}]})) == ["lab/a:1", public]
    assert puller({"profiles": [cpu]}) is None
    assert puller(enabled=False) is None


def test_the_pre_puller_runs_on_gpu_nodes_only():
    spec = puller(extraImages=["lab/rocm:1"], extraNodes=[{"gpu": "true", "pool": "lab"}])

    assert all(selects(spec, "node", {label: "any"}) for label in GPU_NODE_LABELS)
    assert selects(spec, "node", {"gpu": "true", "pool": "lab"})
    for labels in [{"kubernetes.io/os": "linux"}, {"pool": "lab"}, {"nvidia.com/gpu.present": "false"}]:
        assert not selects(spec, "node", labels)
    assert not selects(puller(), "node", {"amd.com/gpu.device-id": "740f"})


def test_the_pre_puller_tolerates_the_taints_that_gpu_servers_do():
    spot = {"tolerations": [{"key": "spot", "operator": "Exists"}]}
    spec = puller(
        {"gpu_taints": ["ours"], "profiles": [{"slug": "a", "gpu": {}, "kubespawner_override": spot}]}
    )
    taints = ["nvidia.com/gpu", "amd.com/gpu", "sku", "ours", "spot", "maintenance"]

    assert [
        key
        for key in taints
        if not tolerates(spec["tolerations"], {"key": key, "value": "gpu", "effect": "NoSchedule"})
    ] == ["maintenance"]


def test_the_real_scheduler_accepts_the_packing_settings(tmp_path):
    plugins = yaml.safe_load(charts.Z2JH_VALUES.read_text())["scheduling"]["userScheduler"]["pluginConfig"]
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(KUBECONFIG)},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "packing", "pluginConfig": plugins}],
    }
    given, understood = tmp_path / "given.json", tmp_path / "understood.yaml"
    given.write_text(json.dumps(config))
    run("kube-scheduler", f"--config={given}", f"--write-config-to={understood}", "--secure-port=0")

    settings = yaml.safe_load(understood.read_text())["profiles"][0]["pluginConfig"]
    strategy = next(p["args"]["scoringStrategy"] for p in settings if p["name"] == "NodeResourcesFit")
    assert strategy["type"] == "MostAllocated"
    assert {"name": "nvidia.com/gpu", "weight": 10} in strategy["resources"]
