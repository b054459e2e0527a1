"""Every route under /hub/gpu and /hub/api/gpu, as each kind of caller; and the admin's actions."""

import re

import pytest

from gpuspawner.hub.web.routes import routes
from tests.support import wait_for
from tests.support.client import TIMEOUT, new_session
from tests.support.jobs import RWX, ended, job, submit
from tests.support.manifests import add_tenant, offered, pod_of, remove_pod
from tests.support.queueing import join, line, queue, usage
from tests.support.scene import BIG, CONFIG, GROUP, MARKUP, NODES, SMALL, policy

THEIR_PAGE = """{% extends "templates/page.html" %}
{% block nav_bar_left_items %}{{ super() }}<li>Their own link</li>{% endblock %}"""
# Any refusal within slow_spawn_timeout brings the form back too, but the sandbox's is 0.
REFUSING_FORM = "c.Spawner.options_from_form = lambda fields: int('a refusal')\n"
NAMES = [MARKUP[:10], "member", "waiter"]  # of those who hold or wait throughout


@pytest.fixture(scope="module")
def hub(start_module_hub, tmp_path_factory):
    folder = tmp_path_factory.mktemp("templates")
    (folder / "page.html").write_text(THEIR_PAGE)
    config = f"{RWX}{REFUSING_FORM}{CONFIG}\nc.JupyterHub.template_paths = [{str(folder)!r}]"
    hub = start_module_hub(policy(), config, nodes=NODES)
    assert hub.spawn(MARKUP, SMALL).ready and hub.spawn("member", BIG).ready
    join(hub, "waiter", SMALL)
    wait_for(lambda: len(usage(hub)) == 2)
    hub.job = submit(hub, MARKUP, ["echo", MARKUP], **BIG)
    ended(hub, hub.job)
    wait_for(lambda: len(queue(hub)["running"]) == 2)
    hub.sessions = {name: hub.login(name) for name in ("other", "leader", "admin", MARKUP)}
    return hub


def ask(hub, who, method, path, xsrf=True, **options):
    """As a browser does, with cookies. `who` is None for someone who has not logged in."""
    session = hub.sessions[who] if who else new_session()
    headers = {"X-XSRFToken": session.cookies["_xsrf"]} if who and xsrf else {}
    headers |= {"Content-Type": "application/json"}
    url = f"{hub.url}/hub{path.replace('JOB', hub.job)}"
    return session.request(method, url, headers=headers, allow_redirects=False, timeout=TIMEOUT, **options)


def act(hub, who, action, user, **more):
    return ask(hub, who, "POST", "/api/gpu/actions", json={"action": action, "user": user, **more})


THEIRS = {"params": {"user": MARKUP}}
# Method, path and options; then the status for nobody, for another user and for the admin.
ROUTES = [
    ("GET", "/gpu", {}, 302, 200, 200),
    ("GET", "/gpu/mine", THEIRS, 302, 200, 200),
    ("GET", "/gpu/jobs", THEIRS, 302, 200, 200),
    ("GET", "/gpu/usage", THEIRS, 302, 200, 200),
    ("GET", "/gpu/cluster", {}, 302, 403, 200),
    ("GET", "/gpu/homes", {}, 302, 403, 200),
    ("GET", "/api/gpu/homes", THEIRS, 403, 200, 200),
    ("POST", "/api/gpu/homes/measurements", THEIRS | {"json": {"<b>": 1}}, 403, 403, 400),
    ("POST", "/api/gpu/homes/gifts", {"json": {"id": "any", "user": "other"}}, 403, 403, 404),
    ("DELETE", "/api/gpu/homes/gifts", {"params": {"id": "any"}}, 403, 403, 404),
    ("GET", "/gpu/static/main.js", {}, 200, 200, 200),
    ("GET", "/api/gpu/profiles", {}, 403, 200, 200),
    ("GET", "/api/gpu/profiles", {"params": {"user": MARKUP, "html": 1}}, 403, 403, 200),
    ("GET", "/api/gpu/profiles", {"params": {"user": MARKUP, "switch": 1}}, 403, 403, 200),
    ("GET", "/api/gpu/queue", THEIRS, 403, 200, 200),
    ("DELETE", "/api/gpu/queue", THEIRS, 403, 403, 409),
    ("GET", "/api/gpu/usage", THEIRS, 403, 200, 200),
    ("GET", "/api/gpu/usage", {"params": {"by": "lease", "format": "csv"}}, 403, 200, 200),
    ("POST", "/api/gpu/keep", THEIRS, 403, 403, 409),
    ("GET", "/api/gpu/mine", {}, 403, 200, 200),
    ("GET", "/api/gpu/mine", THEIRS, 403, 403, 400),
    ("GET", "/api/gpu/cluster", {}, 403, 403, 200),
    (
        "POST",
        "/api/gpu/actions",
        {"json": {"action": "stop", "user": MARKUP, "server": "<b>"}},
        403,
        403,
        409,
    ),
    ("POST", "/api/gpu/actions", {"json": {"action": "remove", "user": MARKUP}}, 403, 403, 409),
    ("POST", "/api/gpu/actions", {"json": {"action": "front", "user": "waiter"}}, 403, 403, 200),
    ("POST", "/api/gpu/actions", {"json": {"action": "back", "user": "waiter"}}, 403, 403, 200),
    ("POST", "/api/gpu/actions", {"json": {"action": "cancel", "user": MARKUP, "job": "<b>"}}, 403, 403, 409),
    ("POST", "/api/gpu/actions", {"json": {"action": "stop", "ids": ["<b>"]}}, 403, 409, 409),
    ("DELETE", "/api/gpu/lost-nodes/any", {}, 403, 403, 404),
    ("DELETE", "/api/gpu/failed-gpus/any", {}, 403, 403, 404),
    ("GET", "/api/gpu/jobs", THEIRS, 403, 200, 200),
    ("POST", "/api/gpu/jobs", THEIRS | {"json": {"command": "true", "profile": "<b>"}}, 403, 403, 400),
    ("GET", "/api/gpu/jobs/JOB", {}, 403, 404, 200),
    ("DELETE", "/api/gpu/jobs/JOB", {}, 403, 404, 200),
    ("GET", "/api/gpu/jobs/JOB/log", {}, 403, 404, 200),
    ("GET", "/api/gpu/jobs/JOB/exec", {}, 403, 403, 403),
    ("POST", "/api/gpu/jobs/JOB/retry", {}, 403, 404, 409),
    ("GET", "/api/gpu/pause", THEIRS, 403, 403, 200),
    ("POST", "/api/gpu/pause", THEIRS | {"json": {"<b>": 1}}, 403, 403, 400),
    ("POST", "/api/gpu/resume", THEIRS | {"json": {"<b>": 1}}, 403, 403, 400),
    ("DELETE", "/api/gpu/resume", THEIRS, 403, 403, 409),
    ("POST", "/api/gpu/switch", THEIRS | {"json": {"force": "<b>"}}, 403, 403, 400),
    ("DELETE", "/api/gpu/switch", THEIRS, 403, 403, 409),
    ("GET", "/api/gpu/reservations", {}, 403, 200, 200),
    ("GET", "/api/gpu/reservations.ics", {}, 403, 200, 200),
    ("POST", "/api/gpu/reservations", {"json": {"<b>": 1}}, 403, 403, 400),
    ("DELETE", "/api/gpu/reservations/any", {}, 403, 404, 404),
    ("POST", "/api/gpu/maintenance", {"json": {"<b>": 1}}, 403, 403, 400),
    ("GET", "/api/gpu/grants", {}, 403, 200, 200),
    ("POST", "/api/gpu/grants", {"json": {"<b>": 1}}, 403, 403, 400),
    ("DELETE", "/api/gpu/grants/member", {}, 403, 403, 404),
    ("GET", "/api/gpu/keeper", {}, 403, 403, 200),
    ("POST", "/api/gpu/duties", {}, 403, 403, 403),
    ("DELETE", "/api/gpu/duties/leases/any", {}, 403, 403, 403),
    ("GET", "/api/gpu/duties/readings", {}, 403, 403, 403),
    ("POST", "/api/gpu/duties/readings", {}, 403, 403, 403),
]


def test_the_table_has_every_route_and_method():
    for pattern, handler, *_ in routes():
        own = [base for base in handler.__mro__ if base.__module__.startswith("gpuspawner.")]
        methods = {
            m.upper() for m in ("get", "post", "put", "patch", "delete") if any(m in vars(b) for b in own)
        }
        assert {row[0] for row in ROUTES if re.fullmatch(pattern, row[1])} == (methods or {"GET"}), pattern


@pytest.mark.parametrize(("method", "path", "options", "anonymous", "other", "admin"), ROUTES)
def test_a_route_answers_by_scope_and_names_nobody_else(hub, method, path, options, anonymous, other, admin):
    for who, expected in [(None, anonymous), ("other", other), ("admin", admin)]:
        response = ask(hub, who, method, path, **options)
        assert response.status_code == expected, (who, response.text[:300])
        if who != "admin" and "/static/" not in path:
            assert not [name for name in [*NAMES, "onerror"] if name in response.text], who
        if "html" in response.headers["Content-Type"]:
            assert MARKUP[:10] not in response.text
    if method != "GET":
        refused = ask(hub, "admin", method, path, xsrf=False, **options)
        assert refused.status_code == 403 and "_xsrf" in refused.text
    assert line(hub) == ["waiter"] and len(queue(hub)["running"]) == 2


def test_a_poll_does_not_write_its_tokens_last_use_and_any_other_request_does(hub):
    hub.api("POST", "users/poller").raise_for_status()
    token = hub.api("POST", "users/poller/tokens", json={}).json()

    def last_use_after(path):
        hub.api("GET", path, token["token"]).raise_for_status()
        return hub.api("GET", f"users/poller/tokens/{token['id']}").json()["last_activity"]

    assert last_use_after("gpu/queue?live=1") is None
    assert last_use_after("gpu/queue")


def test_a_name_with_markup_is_text_on_its_owners_page(hub):
    for path in ("/gpu", "/gpu/usage"):
        page = ask(hub, MARKUP, "GET", path).text
        assert "&lt;img src=x" in page and "<img src=x" not in page.replace('user: "<img src=x', "")
    own = ask(hub, MARKUP, "GET", "/api/gpu/mine").json()
    assert [row["user"] for row in own["running"]] == [MARKUP] and not own["waiting"]


def test_only_the_pages_own_files_are_served(hub):
    for name in ("%2e%2e%2froutes.py", "..%2ftemplates%2fgpu.html", "nothing.js"):
        assert ask(hub, "other", "GET", f"/gpu/static/{name}").status_code == 404


def test_the_link_joins_an_admins_own_navigation(hub):
    for path in ("/home", "/token", "/gpu", "/no-such-page"):
        page = ask(hub, "other", "GET", path).text
        assert "Their own link" in page and 'href="/hub/gpu">GPUs' in page
    assert "/hub/gpu" not in ask(hub, None, "GET", "/login").text


def test_a_leader_sees_and_stops_their_group_alone(hub, cluster):
    add_tenant(cluster, "tenants-pod", "a100", {"nvidia.com/gpu": 1})
    wait_for(lambda: "tenants-pod" in ask(hub, "admin", "GET", "/api/gpu/cluster").text)
    response = ask(hub, "leader", "GET", "/api/gpu/cluster", params={"shared": 1})  # not the admin's answer
    assert "tenants-pod" in ask(hub, "admin", "GET", "/api/gpu/cluster", params={"shared": 1}).text
    remove_pod(cluster, "tenants", "tenants-pod")
    seen = response.json()
    assert [(row["user"], row["can_stop"]) for row in seen["running"]] == [("member", True)]
    assert (seen["waiting"], seen["length"]) == ([], 1)
    assert seen["nodes"][1]["gpus"][0]["blocks"] == [{"state": "held", "units": 1}]
    assert seen["problems"] is seen["policy"] is seen["actions"] is None
    assert not [text for text in ("onerror", "waiter", "tenants-pod") if text in response.text]
    rows = ask(hub, "leader", "GET", "/api/gpu/usage", params={"by": "user,group"}).json()["rows"]
    assert [(row["user"], row["group"]) for row in rows] == [("member", GROUP)]

    outsider, unknown = act(hub, "leader", "stop", MARKUP), act(hub, "leader", "stop", "nobody")
    assert (outsider.status_code, outsider.text) == (403, unknown.text)
    join(hub, "member", SMALL, "second")
    assert act(hub, "leader", "front", "member", server="second").status_code == 403
    assert act(hub, "leader", "remove", "member", server="second").ok
    assert line(hub) == ["waiter"]


def test_naming_oneself_does_not_reach_anothers_job(hub):
    waiting = submit(hub, "dan", **SMALL)
    assert act(hub, "other", "cancel", "other", job=waiting).status_code == 409
    assert act(hub, "leader", "cancel", "member", job=waiting).status_code == 409
    assert act(hub, "leader", "cancel", "dan", job=waiting).status_code == 403
    assert job(hub, waiting)["state"] == "waiting"
    assert act(hub, "admin", "cancel", "dan", job=waiting).ok
    assert ended(hub, waiting)["state"] == "cancelled"


def test_ids_reach_only_what_they_name_and_what_the_caller_may_stop(hub):
    def by_ids(who, action, *ids, **more):
        return ask(hub, who, "POST", "/api/gpu/actions", json={"action": action, "ids": ids, **more})

    rows = queue(hub)
    ids = {row["user"]: row["id"] for row in (*rows["running"], *rows["waiting"])}
    assert by_ids("leader", "stop", ids["member"], ids[MARKUP]).status_code == 403
    assert by_ids("other", "remove", ids["waiter"]).status_code == 403
    for action, user in [("stop", "waiter"), ("remove", "member"), ("cancel", "member"), ("back", "member")]:
        assert by_ids("admin", action, ids[user]).status_code == 409
    first, second = (by_ids("admin", end, ids["waiter"]).json()["move"] for end in ("back", "front"))
    undone = [
        by_ids("admin", "undo", ids["waiter"], move=move).status_code for move in (first, second, second)
    ]
    assert undone == [409, 200, 409]
    assert line(hub) == ["waiter"] and len(queue(hub)["running"]) == 2


def test_a_notebooks_token_can_look_but_not_act(hub):
    token = hub.token("member", ["read:users:activity!user=member", "users:activity!user=member"])
    assert hub.api("GET", "gpu/mine", token).json()["running"]
    assert hub.api("POST", "gpu/actions", token, json={"action": "stop", "user": "member"}).status_code == 403


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("", "The body"),
        ("[]", "The body"),
        ('{"action": "delete", "user": "member"}', "'action'"),
        ('{"action": "cancel", "user": "member"}', "needs a job"),
        ('{"action": "stop", "user": "member", "job": "abc"}', "a job takes"),
        ('{"action": "stop"}', "'user'"),
        ('{"action": "stop", "user": ""}', "'user'"),
        ('{"action": "stop", "user": "member", "ids": ["a"]}', "either"),
        ('{"action": "undo", "ids": ["a"]}', "needs a move"),
        pytest.param('{"action": "stop", "ids": [' + '"a",' * 1000 + '"a"]}', "1000 items", id="many"),
        ('{"action": "stop", "user": "other/member"}', "'user'"),
        ('{"action": "stop", "user": "member", "server": null}', "'server'"),
        ('{"action": "stop", "user": "member", "remove": true}', "'remove'"),
        ('{"action": "stop", "user": "member", "reason": "' + "x" * 201 + '"}', "200 characters"),
    ],
)
def test_a_bad_action_is_refused_by_name(hub, body, named):
    response = hub.api("POST", "gpu/actions", data=body)
    assert response.status_code == 400 and named in response.json()["message"]


def test_a_stop_is_logged_with_who_did_it_and_its_user_is_told_why_but_not_by_whom(hub):
    assert hub.spawn("ada", BIG).ready
    assert act(hub, "admin", "stop", "ada", reason="For the\ncourse, 100%s {}").ok
    wait_for(lambda: not hub.server("ada"))
    assert (
        "GPU action: user 'admin' stopped the server '' of 'ada', saying 'For the course, 100%s {}'"
        in hub.log()
    )
    (note,) = offered(hub, "ada")["notes"]
    assert note.endswith("because an administrator asked for it (“For the course, 100%s {}”).")
    wait_for(lambda: [row["reason"] for row in usage(hub, by="lease", user="ada")] == ["stopped by an admin"])
    assert act(hub, "admin", "stop", "ada").status_code == 409


def test_a_removed_waiter_is_told_and_does_not_count_as_a_failure_of_the_hub(hub):
    for _ in range(6):  # the hub would exit after five
        join(hub, "bob", SMALL)
        assert act(hub, "admin", "remove", "bob", reason="<b>no").ok
        ended = hub.follow("bob")
        assert not ended.ready and ended.code == "removed_from_queue"
        assert "<b>" not in ended.events[-1].get("html_message", "")
    assert "took it out of line (“<b>no”)" in offered(hub, "bob")["notes"][0]
    assert "GPU action: user 'admin' took the server '' of 'bob' out of the queue" in hub.log()
    assert hub.alive and line(hub) == ["waiter"]


def test_a_pod_that_the_hub_has_lost_can_be_stopped_too(hub):
    copy = pod_of(hub, "member")
    notes = copy["metadata"]["annotations"] | {"gpuspawner/server": "lost"}
    hub.core.create_namespaced_pod(
        hub.namespace, {"metadata": {"name": "lost", "annotations": notes}, "spec": copy["spec"]}
    )
    wait_for(lambda: "The pod lost holds" in ask(hub, "admin", "GET", "/api/gpu/cluster").text)
    # After a refusal the hub shows the default server's form, on which an admin's request was the last.
    assert "The pod lost holds" in ask(hub, "admin", "GET", "/spawn").text
    assert ask(hub, "admin", "GET", "/spawn/other").ok
    session = hub.sessions["other"]
    form = {"_xsrf": session.cookies["_xsrf"]}
    refused = session.post(f"{hub.url}/hub/spawn/other/second", data=form, timeout=TIMEOUT).text
    assert "a100" in refused and "a refusal" in refused
    assert "The pod lost" not in refused
    assert act(hub, "leader", "stop", "member", server="lost").status_code == 409
    assert act(hub, "admin", "stop", "member", server="lost").ok
    wait_for(lambda: len(queue(hub)["running"]) == 2)
    assert hub.server("member")["ready"]


def test_a_move_is_logged_and_outlasts_a_restart(hub):
    join(hub, "cy", SMALL)
    assert act(hub, "admin", "front", "cy").ok
    assert line(hub) == ["cy", "waiter"]
    assert "GPU action: user 'admin' moved the server '' of 'cy' to the front" in hub.log()
    hub.kill()
    hub.start()
    assert wait_for(lambda: len(line(hub)) == 2 and line(hub)) == ["cy", "waiter"]
    hub.stop("cy")
