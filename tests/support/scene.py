"""A small lab for the tests of the page: one admin, a group with its leader, and a name full of markup."""

from gpuspawner.sandbox.nodes import A100, T4, gpu_node

MARKUP = "<img src=x onerror=alert(1)>\"'&=@"
GROUP = "<b>vision"
NODES = [gpu_node("a100", A100, 8), gpu_node("t4", T4, 1)]
BIG, SMALL = {"profile": "a100"}, {"profile": "t4"}

CONFIG = f"""
c.GPUSpawner.utilisation_interval = 0.5
c.JupyterHub.load_groups = {{{GROUP!r}: {{"users": ["member"]}}}}
c.JupyterHub.load_roles.append({{
    "name": "leader",
    "users": ["leader"],
    "scopes": [scope + "!group=" + {GROUP!r} for scope in ("read:users:activity", "admin:servers")],
}})
"""


def policy(**more):
    profiles = [
        {"slug": "cpu"},
        {"slug": "a100", "gpu": {"model": "A100", "counts": [1, 2, 4]}, "max_run_time": "8h"},
        {"slug": "t4", "display_name": "<i>T4", "gpu": {"model": "T4"}},
    ]
    limits = {"default": {"gpus": 4, "gpu_hours": 100}}
    return {"profiles": profiles, "limits": limits, "jobs": {"enabled": True}, **more}
