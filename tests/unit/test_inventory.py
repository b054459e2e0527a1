"""`gpuspawner inventory --from`."""

import json

import pytest
import yaml
from click.testing import CliRunner

from gpuspawner.cli import main
from gpuspawner.sandbox.nodes import A100, default_nodes, gpu_node

from .builders import GPU, pod


def inventory(tmp_path, content, *flags):
    path = tmp_path / "dump"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return CliRunner().invoke(main, ["inventory", "--from", str(path), *flags], catch_exceptions=False)


def dump():
    items = [*default_nodes(), pod("busy", "a100-1", {GPU: "3"})]
    items[1]["spec"]["unschedulable"] = True
    return {"kind": "List", "items": items}


@pytest.mark.parametrize("write", [json.dumps, yaml.safe_dump])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_dump_gives_types_and_problems(tmp_path, write, encoding):
    text = write(dump()).replace("\n", "\r\n")
    report = json.loads(inventory(tmp_path, text.encode(encoding), "--json").stdout)
    wanted = {
        "resource": GPU,
        "model": A100.product,
        "memory_mib": 40960,
        "sharing": "none",
        "total": 8,
        "free": 1,
    }
    assert wanted.items() <= report["types"][0].items()
    assert [(row["sharing"], row["free"]) for row in report["types"][1:]] == [
        *(("mig", 2), ("mig", 1), ("mig", 1)),
        ("time-slicing", 4),
    ]
    assert report["problems"] == [{"node": "a100-2", "message": "It is cordoned, so its GPUs are not free."}]


def test_one_node_alone_does_not_say_what_is_free(tmp_path):
    assert inventory(tmp_path, gpu_node("n")).stdout.split()[-2:] == ["unknown", "4"]


def test_labels_are_printed_as_text(tmp_path):
    assert (
        "[red]?[2J"
        in inventory(tmp_path, gpu_node("n", labels={"nvidia.com/gpu.product": "[red]\x1b[2J"})).stdout
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "has no nodes"),
        (b'{"items": [', "not valid JSON"),
        (b"NAME STATUS\nnode Ready\n", "not Kubernetes output"),
        (b"[" * 100_000, "nested too deeply"),
        (gpu_node("n", cpu="lots"), "Node n is damaged"),
        ({"kind": "Node", "metadata": {"name": "n"}, "status": 3}, "Node n is damaged"),
    ],
    ids=range(6),
)
def test_a_bad_dump_is_refused_with_its_cause(tmp_path, content, words):
    result = inventory(tmp_path, content)
    assert result.exit_code == 1 and words in result.output
