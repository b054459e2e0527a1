"""A profile's sizes, and the images that may be typed in."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from gpuspawner.model.policy.image_patterns import is_allowed
from gpuspawner.model.policy.schema import Profile
from gpuspawner.model.quantities import GIB
from gpuspawner.model.reasons import Refused
from gpuspawner.scheduler.admission.asked_size import at_size, over, resized, stated_bounds
from gpuspawner.scheduler.admission.profiles import options_from_fields, pick_images
from gpuspawner.scheduler.admission.sizing import Sizer

from .builders import request

SMALL = {"name": "small", "cpu": 2, "memory": "8Gi"}
SIZES = [
    SMALL,
    {"name": "wide", "cpu_per_gpu": 8, "memory_per_gpu": "16Gi"},
    {"name": "huge", "cpu": 4, "memory": "256Gi", "groups": ["vision"]},
]
PROFILE = Profile.model_validate(
    {"slug": "p", "gpu": {}, "sizes": SIZES, "images": [{"name": "a:1"}], "image_patterns": ["*"]}
)
POD = {"containers": [{}]}


def size_of(profile, count=2):
    size = Sizer(replace(request(count=count), profile=profile)).anywhere()
    assert size.limits["memory"] == size.requests["memory"]
    return size.requests["cpu"] // 1000, size.requests["memory"] // GIB


def test_the_first_size_is_the_default_also_for_reservations_which_choose_none():
    assert size_of(PROFILE) == size_of(at_size(PROFILE, None, (), 2, {})) == (2, 8)
    assert size_of(at_size(PROFILE, "wide", (), 2, {})) == (16, 32)
    assert size_of(at_size(PROFILE, "huge", {"vision"}, 2, {})) == (4, 256)


@pytest.mark.parametrize("name", ["huge", "Small", 1, ["small"], {}])
def test_a_size_that_is_not_offered_to_the_user_is_refused_and_not_named(name):
    with pytest.raises(Refused) as refused:
        at_size(PROFILE, name, {"speech"}, 1, {})
    assert refused.value.reason.params["choices"] == ["small", "wide"]


@pytest.mark.parametrize(
    ("asked", "name", "groups", "result"),
    [
        ({"memory": 4 * GIB}, None, (), (2, 4)),
        ({"memory": 20 * GIB}, None, (), (16, 20)),
        ({"memory": 20 * GIB}, "small", (), "8 GB of memory"),
        ({"memory": 99 * GIB}, None, (), "32 GB of memory"),
        ({"memory": 99 * GIB}, None, ["vision"], (4, 99)),
        ({"memory": 99 * GIB, "cpu": 16_000}, None, ["vision"], "32 GB of memory"),  # no one size has both
    ],
)
def test_a_jobs_own_figures_lie_within_one_size_that_its_owner_may_have(asked, name, groups, result):
    profile = at_size(PROFILE, name, groups, 2, asked)
    refusal = over(asked, stated_bounds(profile, 2, POD), profile, 2)
    assert (refusal.params["most"] if refusal else size_of(resized(profile, asked))) == result


@pytest.mark.parametrize(
    ("keys", "fix"),
    [
        ({"sizes": [SMALL], "cpu": 1}, "move those into each size"),
        ({"sizes": [SMALL, SMALL]}, "rename one"),
        ({"sizes": SIZES[::-1], "gpu": {}}, "everyone's default"),
        ({"sizes": SIZES}, "needs a gpu"),
        ({"sizes": [{"name": "a", "cpu": 1}]}, "exactly one of memory"),
        ({"image_patterns": ["^ghcr\\.io/.+$"]}, "write a name with stars"),
    ],
)
def test_a_mistake_in_the_choices_names_its_fix(keys, fix):
    with pytest.raises(ValidationError, match=fix):
        Profile.model_validate({"slug": "p", **keys})


@pytest.mark.parametrize(
    ("pattern", "image", "allowed"),
    [
        ("ghcr.io/lab/*", "ghcr.io/lab/torch:2.1", True),
        ("ghcr.io/lab/*", "ghcr.io/lab/ada/torch@sha256:" + "0" * 64, True),
        ("ghcr.io/lab/*", "ghcr.io/lab", False),
        ("ghcr.io/lab/*", "ghcr.io/laboratory/torch", False),
        ("ghcr.io/lab/*", "ghcrXio/lab/torch", False),
        ("ghcr.io/lab/*", "example.com/ghcr.io/lab/torch", False),
        ("ghcr.io/lab/*", "ghcr.io/lab/../other/torch", False),
        ("ghcr.io/lab/*", "ghcr.io/lab/{username}", False),
        ("ghcr.io/lab/*", "ghcr.io/lab/torch\n", False),
        ("*.example.org/*", "registry.example.org/torch", True),
        ("*.example.org/*", "example.com/a.example.org/torch", False),
        ("quay.io/jupyter/*-notebook:*", "quay.io/jupyter/r-notebook:latest", True),
        ("python:*", "python:5000/torch", False),
        ("*", "localhost:5000/a/b__c-d.e:V1", True),
        ("*", "a" * 501, False),
        ("*", ["a"], False),
    ],
)
def test_a_typed_image_must_be_a_reference_that_matches_part_by_part(pattern, image, allowed):
    assert is_allowed(image, [pattern]) == allowed


@pytest.mark.parametrize(
    ("fields", "image"),
    [
        ({"image--p": "a:1", "typed-image--p": "b:2"}, "a:1"),
        ({"image--p": "unlisted-choice", "typed-image--p": " b:2 "}, "b:2"),
        ({"typed-image--p": "b:2"}, "b:2"),
        ({"typed-image--p": "", "typed-image--q": "b:2"}, "a:1"),
        ({"image": "b:2"}, "b:2"),
    ],
)
def test_the_box_counts_only_where_the_list_points_to_it(fields, image):
    options = options_from_fields({name: [value] for name, value in {"profile": "p", **fields}.items()})
    assert [one.name for one in pick_images(options, PROFILE)] == [image]


def test_other_with_nothing_typed_is_refused():
    with pytest.raises(Refused, match="image_not_allowed"):
        pick_images(options_from_fields({"profile": ["p"], "image--p": ["unlisted-choice"]}), PROFILE)
