"""An admin moves a waiter, or takes one out of line."""

import pytest

from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.reasons import Reason
from gpuspawner.sandbox.nodes import A100, gpu_node
from gpuspawner.scheduler.allocator import Allocator
from gpuspawner.scheduler.holdings import Assumption

from .builders import HUB, person, policy, request


class Line:
    """One node, all of which `holder` has."""

    def __init__(self, gpus=1, **queue):
        self.time, self.told, self.places = 1000.0, [], {}
        rules = policy(limits={"default": {"gpus": 4}}, queue=queue)
        inventory = Inventory.of([gpu_node("node", A100, gpus)])
        self.allocator = Allocator(inventory, HUB, lambda: (rules, None), lambda: self.time)
        self.join("holder")

    def join(self, name, groups=(), count=1, **options):
        self.time += 10
        asked = request(person(name, groups), count)
        self.places[name] = self.allocator.join(asked, lambda: self.told.append(name), self.time, **options)

    def move(self, *names, to_front):
        return self.allocator.move([self.places[name] for name in names], to_front)

    @property
    def order(self):
        return [place.waiter.least.owner.user for place in self.allocator.places.values()]

    def is_granted(self, name):
        return isinstance(self.places[name].outcome, Assumption)


@pytest.mark.parametrize("ahead", [{}, {"groups": ["urgent"]}, {"front": True}], ids=str)
def test_a_move_passes_everyone_whatever_put_them_ahead(ahead):
    line = Line(priorities={"urgent": 100})
    line.join("ada", **ahead)
    line.join("bob")
    line.join("cy")
    line.move("cy", to_front=True)
    assert line.order == ["cy", "ada", "bob"]
    line.move("ada", to_front=False)
    assert line.order == ["cy", "bob", "ada"]
    line.move("bob", to_front=True)
    assert line.order == ["bob", "cy", "ada"]

    line.allocator.leave(line.places["holder"])
    line.allocator.serve()
    assert line.is_granted("bob") and line.order == ["cy", "ada"]


@pytest.mark.parametrize("to_front", [True, False])
def test_several_keep_their_order_and_an_undo_puts_each_back(to_front):
    line, names = Line(), ["ada", "bob", "cy", "dee", "eve"]
    for name in names:
        line.join(name, front=name == "ada")
    earlier = line.move("bob", to_front=False)
    before = line.order

    move = line.move("bob", "dee", "ada", to_front=to_front)
    assert line.order == (
        ["ada", "dee", "bob", "cy", "eve"] if to_front else ["cy", "eve", "ada", "dee", "bob"]
    )
    assert line.places["bob"].is_moved_by(move) and not line.places["bob"].is_moved_by(earlier)

    line.allocator.undo_move([line.places[name] for name in ("ada", "bob", "dee")])
    assert line.order == before and not line.places["bob"].is_moved_by(move)


def test_one_who_is_moved_back_is_not_passed_by_later_arrivals():
    line = Line()
    line.join("ada")
    line.join("bob")
    line.told.clear()
    line.move("ada", to_front=False)
    assert set(line.told) == {"ada", "bob"}
    line.join("cy")
    assert line.order == ["bob", "ada", "cy"]


@pytest.mark.parametrize("how", ["move", "dismiss"])
def test_what_was_held_for_a_large_request_goes_to_the_one_behind(how):
    line = Line(gpus=2)
    line.join("large", count=2)
    line.join("small")
    assert not line.is_granted("small")
    if how == "move":
        line.move("large", to_front=False)
    else:
        line.allocator.dismiss(line.places["large"], Reason("left_queue"))
        line.allocator.serve()
    assert line.is_granted("small")


def test_a_dismissed_waiter_is_told_why_but_a_grant_is_not_taken_back():
    line, refusal = Line(), Reason("left_queue")
    line.join("ada")
    line.told.clear()
    line.allocator.dismiss(line.places["ada"], refusal)
    assert (line.places["ada"].outcome, line.told, line.order) == (refusal, ["ada"], [])
    line.allocator.dismiss(line.places["holder"], refusal)
    assert line.is_granted("holder")
