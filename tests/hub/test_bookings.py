"""Reservations, maintenance and grants through the API and the commands, and the record that keeps them."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import icalendar
import pytest
from aiohttp import web

from gpuspawner.model.times import DAY, HOUR, iso, moment_text
from gpuspawner.sandbox.nodes import A100, T4, gpu_node
from tests.support import wait_for
from tests.support.books import SERIES, secrets, stored_books
from tests.support.client import TIMEOUT, new_session
from tests.support.queueing import cli, queue

NODES = [gpu_node("a100", A100, 4), gpu_node("t4", T4, 2)]
POLICY = {
    "profiles": [
        {"slug": "cpu"},
        {"slug": "a100", "gpu": {"model": "A100", "counts": [1, 2, 4]}},
        {"slug": "class", "gpu": {"model": "T4"}, "groups": ["course"]},
    ],
    "limits": {"default": {"gpus": 2, "gpu_hours": 10}},
    "bookings": {"self_service": True, "max_length": "8h", "max_ahead": "10d"},
    "reservations": [
        {
            "name": "ml-course",
            "groups": ["course"],
            "profile": "class",
            "count": 2,
            "when": "daily 10:00-12:00",
            "timezone": "UTC",
            "since": iso(time.time() + 20 * DAY)[:10],
        }
    ],
}
CONFIG = """
c.JupyterHub.load_groups = {"course": {"users": ["student"]}}
c.JupyterHub.load_roles.append({
    "name": "leader",
    "users": ["leader"],
    "scopes": ["read:users:activity!group=course", "admin:servers!group=course"],
})
"""
MIDNIGHT = (time.time() // DAY + 2) * DAY


def at(hours):
    return iso(MIDNIGHT + hours * HOUR)


@pytest.fixture(scope="module")
def shared_hub(start_module_hub, relay, inbox):
    notices = f"c.GPUSpawner.notice_url = 'json://127.0.0.1:{inbox[0]}/{{user}}'\n"
    hub = start_module_hub(POLICY, CONFIG + relay.config + notices, nodes=NODES)
    hub.tokens = {name: hub.token(name) for name in ("ada", "bob", "student", "leader")}
    return hub


@pytest.fixture
def hub(shared_hub):
    yield shared_hub
    for one in singles(shared_hub):
        assert shared_hub.api("DELETE", f"gpu/reservations/{one['id']}").status_code == 204
    for one in grants(shared_hub):
        assert shared_hub.api("DELETE", f"gpu/grants/{one['user']}").status_code == 204


def ask(hub, who, method, path, body=None, **query):
    return hub.api(method, f"gpu/{path}", hub.tokens.get(who), json=body, params=query)


def reserve(hub, who="admin", start=0, end=2, **fields):
    body = {"profile": "a100", "count": 1, "start": at(start), "end": at(end), **fields}
    return ask(hub, who, "POST", "reservations", body)


def made(response):
    assert response.status_code == 201, response.text
    return response.json()


def refusal(response):
    return response.status_code, response.json().get("code")


def singles(hub, who="admin"):
    return [one for one in ask(hub, who, "GET", "reservations").json()["reservations"] if not one["repeats"]]


def grants(hub, who="admin"):
    return ask(hub, who, "GET", "grants").json()["grants"]


def page(hub):
    return hub.api("GET", "gpu/cluster").json()


def test_a_hub_with_nothing_to_remember_stores_nothing(hub):
    assert hub.spawn("ada", {"profile": "a100"}).ready
    hub.stop("ada")
    assert secrets(hub) == []


def test_a_clash_names_the_next_time_and_that_time_can_be_booked(hub):
    first = made(reserve(hub, users=["ada", "Bob"], count=4, name="Deadline\nweek"))
    assert first == {
        "id": first["id"],
        "kind": "reservation",
        "name": "Deadline week",
        "users": ["ada", "bob"],
        "groups": [],
        "profile": "a100",
        "count": 4,
        "node": None,
        "start": at(0),
        "end": at(2),
        "repeats": False,
        "mine": False,
        "can_cancel": True,
        "by": first["by"],
    }
    for force in (False, True):
        clash = reserve(hub, start=1, end=3, users=["ada"], force=force)
        assert refusal(clash) == (409, "booking_clashes") and clash.json()["next"] == at(2)
    made(reserve(hub, start=2, end=4, users=["ada"]))
    too_large = reserve(hub, start=9, end=10, users=["ada"], count=5, force=True)
    assert refusal(too_large) == (409, "booking_too_large") and too_large.json()["next"] is None


def test_of_many_who_book_the_same_gpus_at_once_only_those_who_fit_succeed(hub):
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: reserve(hub, users=["ada"], count=2).status_code, range(6)))
    assert sorted(answers) == [201, 201, 409, 409, 409, 409]
    assert len(stored_books(hub).bookings) == 2


def test_force_passes_promised_work_and_stops_none(hub):
    assert hub.spawn("ada", {"profile": "a100", "gpus": 2}).ready
    assert refusal(reserve(hub, users=["bob"], count=4)) == (409, "booking_blocked")
    note = made(reserve(hub, users=["bob"], count=4, force=True))["note"]
    assert "limits of bob" in note and "2 of them cannot be had" in note
    assert [(row["borrowed"], row["warning"]) for row in queue(hub)["running"]] == [(False, None)]
    hub.stop("ada")


def test_a_user_books_for_themselves_within_the_policy(hub):
    scopes = ["access:servers!server=ada/", "read:users:activity!user=ada"]
    hub.tokens |= {"notebook": hub.token("ada", scopes), "reader": hub.token("ada", scopes[1:])}
    listed = ask(hub, "notebook", "GET", "reservations").json()
    assert (listed["may_book"], [one["slug"] for one in listed["profiles"]]) == ("self", ["a100"])
    assert ask(hub, "reader", "GET", "reservations").json()["may_book"] is None
    assert reserve(hub, "reader").status_code == 403

    own = made(reserve(hub, "notebook", count=2))
    assert (own["users"], own["mine"], own["can_cancel"], own["by"]) == (["ada"], True, True, "ada")
    for fields, expected in [
        ({"users": ["bob"]}, (403, "booking_for_others")),
        ({"users": ["nobody"]}, (403, "booking_for_others")),
        ({"groups": ["course"]}, (403, "booking_for_others")),
        ({"force": True}, (403, "booking_for_others")),
        ({"profile": "class"}, (403, "profile_restricted")),
        ({"start": 1, "end": 3}, (403, "booked_to_limit")),
        ({"start": 5, "end": 6, "count": 4}, (403, "over_limit")),
        ({"start": 5, "end": 12}, (403, "booking_over_budget")),
        ({"start": 5, "end": 14}, (400, "order_too_long")),
        ({"start": 300, "end": 301}, (400, "order_too_far_ahead")),
    ]:
        assert refusal(reserve(hub, "ada", **fields)) == expected, fields
    assert refusal(reserve(hub, "leader", users=["student"])) == (403, "booking_for_others")
    for who, status in [("bob", 403), ("reader", 403), ("notebook", 204), ("notebook", 404)]:
        assert ask(hub, who, "DELETE", f"reservations/{own['id']}").status_code == status


def test_one_that_is_cancelled_under_way_ends_then(hub):
    body = {"profile": "a100", "count": 1, "start": iso(time.time() - 30), "end": at(0), "users": ["ada"]}
    before = iso(time.time())
    one = made(ask(hub, "admin", "POST", "reservations", body))
    assert before <= one["start"] <= iso(time.time())
    assert ask(hub, "ada", "DELETE", f"reservations/{one['id']}").status_code == 204
    assert singles(hub) == []
    [ended] = ask(hub, "ada", "GET", "reservations", since=at(-96), until=at(0)).json()["reservations"]
    assert (ended["id"], ended["can_cancel"]) == (one["id"], False) and ended["end"] <= iso(time.time())


def feed(hub, url):
    with new_session() as session:
        response = session.get(url, timeout=TIMEOUT)
    if not response.ok:
        return response.status_code
    assert response.headers["Content-Type"].startswith("text/calendar")
    events = icalendar.Calendar.from_ical(response.content).walk("VEVENT")
    return [
        str(event["summary"])
        for event in events
        if event.decoded("dtstart").timestamp() in (MIDNIGHT, MIDNIGHT + 2 * HOUR)
    ]


def feed_url(hub, who):
    return ask(hub, who, "GET", "reservations").json()["feed_url"]


def test_names_reach_only_those_who_may_see_them_in_the_list_and_the_feed(hub):
    made(reserve(hub, "ada", name="My thesis; a,b"))
    made(reserve(hub, "student", start=2, end=3, name="Homework"))

    def seen(who):
        return [(one["name"], one["users"], one["by"]) for one in singles(hub, who)]

    adas, students, hidden = (
        ("My thesis; a,b", ["ada"], "ada"),
        ("Homework", ["student"], "student"),
        ("", [], None),
    )
    assert (seen("admin"), seen("leader"), seen("bob")) == (
        [adas, students],
        [hidden, students],
        [hidden] * 2,
    )

    plain, thesis = "1 GPU of a100 reserved", "My thesis; a,b: 1 GPU of a100 reserved for ada"
    homework = "Homework: 1 GPU of a100 reserved for student"
    url = feed_url(hub, "ada")
    assert feed(hub, url) == [thesis, plain]
    assert feed(hub, feed_url(hub, "leader")) == [plain, homework]
    hub.tokens["narrow"] = hub.token("leader", ["read:users:activity!user=leader"])
    assert feed(hub, feed_url(hub, "narrow")) == [plain, plain]

    address, _, key = url.partition("?key=")
    bobs_id = feed_url(hub, "bob").partition("?key=")[2].partition("-")[0]
    for wrong in ("", "?key=", f"?key={bobs_id}-{key.partition('-')[2]}"):
        assert feed(hub, address + wrong) == 403
    assert key.partition("-")[2] not in hub.log()
    assert hub.api("GET", "gpu/reservations", "", params={"key": key}).status_code == 403
    assert "ada" in hub.login("ada").get(hub.url + urlsplit(url).path, timeout=TIMEOUT).text


def test_a_repeating_reservation_is_listed_and_is_skipped_in_the_policy(hub):
    dates = ask(hub, "student", "GET", "reservations").json()["reservations"]
    assert 14 <= len(dates) <= 16
    assert all(one["repeats"] and one["mine"] and not one["can_cancel"] for one in dates)
    answer = ask(hub, "admin", "DELETE", f"reservations/{dates[0]['id']}")
    assert (
        answer.status_code == 409
        and f"add {dates[0]['start'][:10]} to its `skip`" in answer.json()["message"]
    )


def test_maintenance_says_what_it_leaves_short(hub):
    body = {"node": "t4", "start": at(0), "end": at(4), "name": "Driver"}
    assert ask(hub, "leader", "POST", "maintenance", body).status_code == 403
    assert "note" not in made(ask(hub, "admin", "POST", "maintenance", body))
    note = made(ask(hub, "admin", "POST", "maintenance", body | {"start": at(600), "end": at(624)}))["note"]
    assert "ml-course" in note and "t4 in maintenance" in note
    assert [(one["kind"], one["node"], one["name"]) for one in singles(hub, "bob")] == [
        ("maintenance", "t4", "Driver")
    ] * 2
    assert refusal(reserve(hub, groups=["course"], profile="class")) == (409, "booking_clashes")


@pytest.mark.parametrize(
    ("path", "fields", "said"),
    [
        ("reservations", {"groups": ["cuorse"]}, "no group called 'cuorse'; write 'course' if"),
        ("reservations", {"users": ["adda"]}, "no user called 'adda'; write 'ada' if"),
        ("reservations", {"profile": "a10"}, "no profile called 'a10'; write 'a100' if"),
        ("reservations", {"profile": "cpu"}, "cpu comes without a GPU"),
        ("maintenance", {"node": "zzz"}, "no node called 'zzz'; choose a100 or t4."),
        ("grants", {"user": "bobb"}, "no user called 'bobb'; write 'bob' if"),
    ],
)
def test_an_unknown_name_is_named_with_the_nearest(hub, path, fields, said):
    period = {"start": at(0), "end": at(1)}
    body = {
        "reservations": period | {"profile": "a100", "count": 1, "users": ["ada"]},
        "maintenance": period,
        "grants": {"gpus": 4, "for": "1d"},
    }[path]
    answer = ask(hub, "admin", "POST", path, body | fields)
    assert answer.status_code == 400 and said in answer.json()["message"]


def test_a_grant_raises_a_limit_until_it_is_ended(hub, inbox):
    assert hub.spawn("bob", {"profile": "a100", "gpus": 4}).code == "over_limit"
    assert ask(hub, "bob", "POST", "grants", {"user": "bob", "gpus": 4, "for": "1d"}).status_code == 403
    made(ask(hub, "admin", "POST", "grants", {"user": "bob", "gpus": 3, "for": "1h"}))
    made(ask(hub, "admin", "POST", "grants", {"user": "bob", "gpus": 4, "until": at(0), "first": True}))
    assert grants(hub, "bob") == [{"user": "bob", "gpus": 4, "until": at(0), "first": True, "by": None}]
    assert grants(hub, "ada") == []
    wait_for(lambda: any(path == "/bob" and "granted you 4 GPUs" in text for path, text in inbox[1]))
    for path in ("queue", "profiles"):
        [limit] = ask(hub, "bob", "GET", path).json()["limits"]
        assert limit["limit"] == 4 and f"grant of 4 GPUs ends on {moment_text(MIDNIGHT)}" in limit["text"]

    assert hub.spawn("bob", {"profile": "a100", "gpus": 4}).ready
    assert ask(hub, "admin", "DELETE", "grants/bob").status_code == 204
    wait_for(lambda: [row["borrowed"] for row in queue(hub)["running"]] == [True])
    assert "The grant has ended" in cli(hub, hub.tokens["bob"], "status").stdout
    wait_for(lambda: stored_books(hub).memory.terms)
    hub.stop("bob")


def test_what_was_an_accounts_follows_a_rename_and_never_passes_to_a_namesake(hub):
    hub.tokens["cy"] = hub.token("cy")
    made(reserve(hub, "cy"))
    made(ask(hub, "admin", "POST", "grants", {"user": "cy", "gpus": 4, "for": "1d"}))
    url = feed_url(hub, "cy")
    assert hub.api("PATCH", "users/cy", json={"name": "cyd"}).ok
    assert (singles(hub)[0]["users"], grants(hub)[0]["user"]) == (["cyd"], "cyd")
    assert hub.api("DELETE", "users/cyd").ok
    token = hub.token("cyd")
    assert singles(hub) == grants(hub) == []
    assert [one["limit"] for one in queue(hub, token)["limits"]] == [2]
    assert feed(hub, url) == 403


def test_gpus_are_not_promised_to_a_spawn_while_their_reservation_is_being_written(hub, relay):
    async def hold_the_write(request, pass_on):
        if request.method == "POST" and b"gpuspawner/bookings" in await request.read():
            reached.set()
            await asyncio.to_thread(go_on.wait, TIMEOUT)
        return await pass_on()

    reached, go_on = threading.Event(), threading.Event()
    with relay.fault(hold_the_write), ThreadPoolExecutor(1) as pool:
        booking = pool.submit(reserve, hub, users=["ada", "bob"], count=4)
        assert reached.wait(TIMEOUT)
        assert hub.spawn("student", {"profile": "a100"}).ready
        borrowed = [row["borrowed"] for row in queue(hub)["running"]]
        go_on.set()
    assert borrowed == [True] and "note" not in made(booking.result())
    hub.stop("student")


def test_a_booking_whose_answer_was_lost_is_refused_and_does_not_come_back(hub, relay):
    async def lose_the_answer(request, pass_on):
        answer = await pass_on()
        if request.method == "POST" and request.path.endswith("/secrets") and not lost:
            lost.append(answer.status)
            answer.close()
            return web.Response(status=504)
        return answer

    lost = []
    with relay.fault(lose_the_answer):
        assert refusal(reserve(hub, "ada", name="lost")) == (503, "record_unreachable")
    assert lost == [201] and singles(hub) == []
    wait_for(lambda: "lost" not in [one.name for one in stored_books(hub).bookings])


def test_an_incident_is_dealt_with_only_once_that_is_stored_unless_nothing_may_be(hub, relay, cluster):
    def answering(status):
        async def answer(request, pass_on):
            return web.Response(status=status) if request.path.endswith("/secrets") else await pass_on()

        return relay.fault(answer)

    cluster.set_nodes([*NODES, *(gpu_node(name, T4, 1) for name in ("one", "two"))])
    wait_for(lambda: len(page(hub)["nodes"]) == len(NODES) + 2)
    cluster.set_nodes(NODES)
    wait_for(lambda: len(page(hub)["lost_nodes"]) == 2)
    first, second = (f"gpu/lost-nodes/{one['id']}" for one in page(hub)["lost_nodes"])
    with answering(503):
        assert refusal(hub.api("DELETE", first)) == (503, "record_unreachable")
    assert hub.api("DELETE", first).status_code == 204
    stored = stored_books(hub).incidents.lost_nodes
    assert sorted(one.is_dismissed for one in stored) == [False, True]
    with answering(403):
        assert hub.api("DELETE", second).status_code == 204
    assert page(hub)["lost_nodes"] == []


def test_a_hub_that_may_not_list_secrets_grants_gpus_and_refuses_bookings(hub, relay):
    async def deny(request, pass_on):
        return web.Response(status=403) if request.path.endswith("/secrets") else await pass_on()

    with relay.fault(deny):
        hub.kill()
        hub.start()
        assert hub.spawn("ada", {"profile": "a100"}).ready
        answer = reserve(hub, "bob")
        assert refusal(answer) == (503, "record_denied") and hub.namespace in answer.json()["message"]
    hub.stop("ada")
    made(reserve(hub, "bob"))


def test_all_of_it_outlasts_a_kill_and_a_damaged_record_takes_nothing(hub):
    made(ask(hub, "admin", "POST", "grants", {"user": "bob", "gpus": 4, "for": "1d"}))
    assert hub.spawn("bob", {"profile": "a100", "gpus": 4}).ready
    assert hub.spawn("student", {"profile": "class"}).ready
    assert hub.api("POST", "gpu/actions", json={"action": "stop", "user": "student", "reason": "Sorry"}).ok
    reservation = made(reserve(hub, users=["student"], profile="class"))
    hub.kill()
    hub.start()
    assert singles(hub) == [reservation] and [one["user"] for one in grants(hub)] == ["bob"]
    actions, admin = page(hub)["actions"], reservation["by"]
    assert [one["action"] for one in actions[:3]] == ["reserve", "stop", "grant"]
    assert actions[1]["text"] == f"{admin} stopped student’s server, saying “Sorry”."
    assert (actions[1]["user"], actions[1]["reason"], actions[1]["by"]) == ("student", "Sorry", admin)

    hub.kill()
    damaged = SERIES.next_secret(stored_books(hub))
    name, damaged["data"] = damaged["metadata"]["name"], {"records.json.gz": "AAAA"}
    hub.core.create_namespaced_secret(hub.namespace, damaged)
    hub.start()
    assert hub.spawn("student", {"profile": "class"}).ready
    assert [row["borrowed"] for row in queue(hub)["running"] if row["user"] == "bob"] == [False]
    assert any(f"{name} is damaged" in problem for problem in page(hub)["problems"])
    assert refusal(reserve(hub, "ada")) == (503, "record_damaged")
    assert SERIES.newest(secrets(hub))["data"] == damaged["data"]

    hub.core.delete_namespaced_secret(name, hub.namespace)
    assert ask(hub, "admin", "DELETE", f"reservations/{reservation['id']}").status_code == 204
    assert not any("damaged" in problem for problem in page(hub)["problems"])
    hub.stop("bob")
    hub.stop("student")


def test_the_commands_book_list_and_cancel(hub):
    def run(who, *args):
        done = cli(hub, hub.tokens.get(who, hub.admin_token), *args)
        assert done.returncode == 0, done.stderr
        return done.stdout

    day, zone = at(0)[:10], ("--timezone", "Asia/Tokyo")
    said = run("ada", "reserve", "--count", "2", "--at", f"{day} 09:00", "--for", "2h", *zone)
    [one] = singles(hub)
    assert (one["start"], one["end"], one["profile"]) == (at(0), at(2), "a100")
    assert f"{day} 09:00 JST" in said and one["id"] in said and one["id"] in run("ada", "status")

    args = ("--users", "bob", "--profile", "a100", "--count", "4", "--at", at(0), "--until", "10:00", *zone)
    clash = cli(hub, hub.admin_token, "reserve", *args)
    assert clash.returncode == 1 and f'--at "{day} 11:00"' in clash.stderr
    run("ada", "reserve", "--cancel", one["id"])

    run("admin", "maintenance", "t4", "--at", at(0), "--for", "4h")
    [one] = json.loads(run("bob", "maintenance", "--list", "--json"))
    assert (one["node"], one["end"]) == ("t4", at(4)) and one["id"] in run("bob", "reserve", "--list")

    run("admin", "grant", "bob", "--gpus", "8", "--for", "3d", "--first")
    assert "bob" in run("admin", "grant", "--list") and "grant of 8 GPUs" in run("bob", "status")
    run("admin", "grant", "bob", "--end")
    assert grants(hub) == []
