"""What gpuspawner assumes of JupyterHub's and KubeSpawner's insides, against the installed versions."""

import ast
import asyncio
import inspect
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from jupyterhub.handlers.base import BaseHandler
from jupyterhub.user import User
from kubespawner import KubeSpawner
from kubespawner.reflector import ResourceReflector
from kubespawner.spawner import EventReflector

import gpuspawner
from gpuspawner.hub.compat import KubeSpawnerAdapter, _patient

PACKAGE = Path(gpuspawner.__file__).parent

# For each private method, the arguments that it must begin with.
METHODS = {
    KubeSpawner: {
        "_options_from_form": "formdata",
        "_start": "",
        "_make_create_pod_request": "pod request_timeout",
        "_make_create_pvc_request": "pvc request_timeout",
        "_make_delete_pod_request": "pod_name delete_options grace_seconds request_timeout",
        "_start_reflector": "kind reflector_class",
        "_start_watching_pods": "",
        "_get_pod_url": "pod",
        "_run_apply_user_options": "user_options",
        "_apply_overrides": "spawner_override",
        "_get_initialized_profile_list": "profile_list",
        "_render_options_form": "profile_list",
        "_expand_user_properties": "template slug_scheme",
        "_expand_all": "src",
        "_namespace_default": "",
    },
    ResourceReflector: {"_list_and_update": "resource_version"},
    BaseHandler: {"_record_activity": "obj timestamp"},
    User: {"_new_spawner": "server_name"},
}
OTHERS = {"_last_event", "_mock", "_pvc_exists", "_spawn_future", "_stop_future"}


def private_names(path):
    """Those that a module defines, reads or passes."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, (ast.Attribute, ast.keyword, ast.FunctionDef, ast.AsyncFunctionDef)):
            names.add(getattr(node, "attr", None) or getattr(node, "arg", None) or getattr(node, "name", ""))
    return {name for name in names if name.startswith("_") and not name.endswith("__")}


def upstream_sources():
    return "".join(map(inspect.getsource, (KubeSpawner.__mro__[1], *METHODS)))


@pytest.mark.parametrize(("cls", "name"), [(cls, name) for cls, names in METHODS.items() for name in names])
def test_each_private_method_has_the_arguments_that_it_is_given(cls, name):
    expected = METHODS[cls][name].split()
    method = getattr(cls, name)
    parameters = list(inspect.signature(getattr(method, "func", method)).parameters.values())[1:]
    assert [parameter.name for parameter in parameters[: len(expected)]] == expected
    rest = [p for p in parameters[len(expected) :] if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert all(parameter.default is not parameter.empty for parameter in rest)


def test_the_private_names_are_all_listed_here_and_used_only_in_compat():
    source = upstream_sources()
    theirs = {name for cls in METHODS for name in dir(cls)} | {name for name in OTHERS if name in source}
    listed = OTHERS.union(*METHODS.values())
    compat = PACKAGE / "hub" / "compat.py"
    assert private_names(compat) & theirs == listed
    for path in {path for path in (PACKAGE / "hub").rglob("*.py") if path.parent.name != "scripts"} - {
        compat
    }:
        tree = ast.parse(path.read_text())
        # A class of ours that does not derive from theirs may have a name of its own that happens to be the same.
        foreign = {
            node.attr
            for node in ast.walk(tree)
            if isinstance(node, ast.Attribute)
            and node.attr.startswith("_")
            and ast.unparse(node.value) not in ("self", "super()")
        }
        is_spawner = path.name in ("spawner.py", "state.py", "settings.py")
        used = private_names(path) & theirs if is_spawner else set()
        assert {name for name in foreign | used if not name.endswith("__")} == set(), path


def test_the_names_that_mypy_is_told_of_exist():
    stub = ast.parse((PACKAGE / "hub" / "upstream_types.pyi").read_text()).body[-1]
    names = {node.target.id if isinstance(node, ast.AnnAssign) else node.name for node in stub.body[1:]}
    source = upstream_sources()
    assert len(names) > 50
    assert {
        name for name in names if not (hasattr(KubeSpawner, name) or f"self.{name} = " in source)
    } == set()


@pytest.mark.parametrize("last", [None, "gone", *map(str, range(12))])
def test_a_spawners_events_are_those_that_kubespawner_would_give(last):
    resources = {
        n: {
            "metadata": {"uid": str(n)},
            "involvedObject": {"name": "mine" if n % 3 else "other"},
            "lastTimestamp": None if n % 2 else str(n * 7 % 5),
            "eventTime": str(n % 4),
        }
        for n in range(12)
    }
    reflector = SimpleNamespace(resources=resources)
    reflector.events = EventReflector.events.fget(reflector)
    spawner = SimpleNamespace(event_reflector=reflector, pod_name="mine", _last_event=last)
    spawner._this = spawner
    assert KubeSpawnerAdapter.events.fget(spawner) == KubeSpawner.events.fget(spawner)


def test_a_reflector_keeps_no_managed_fields_from_a_list_or_a_watch():
    async def make():
        return _patient(EventReflector, None)()

    reflector = asyncio.run(make())
    reflector.resources = {"listed": {"metadata": {"name": "a", "managedFields": [{}]}}}
    reflector.resources["watched"] = {"metadata": {"name": "b", "managedFields": [{}]}}
    assert [one["metadata"] for one in reflector.resources.values()] == [{"name": "a"}, {"name": "b"}]


def test_importing_the_package_in_a_hub_starts_nothing():
    script = """
import asyncio
from jupyterhub.app import JupyterHub

async def main():
    JupyterHub.instance()
    from gpuspawner import GPUSpawner, configure
    print(len(asyncio.all_tasks()))

asyncio.run(main())
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "1\n"
