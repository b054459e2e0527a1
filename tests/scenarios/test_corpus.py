"""The quick part of the corpus, and what needs NumPy, pandas or PyTorch. Each kernel costs seconds."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from benchmarks import corpus
from gpuspawner.hub.delivery.bundle import pack
from gpuspawner_kernel.devices import place
from tests.support.kernels import Kernel
from tests.support.needs import needs_torch

TOKEN = "5f1c0ffee0ddba11a5b0a7c0ffee1234"

# Before the pause, and what must be true after it.
ARRAYS = {
    "views": ("a = np.arange(24.).reshape(2, 3, 4).transpose(1, 0, 2).copy('K'); v = a[::-1, :, 1::2]; wide = np.broadcast_to(a[0, 0], (9, 4))", "a[:] = 5\nassert (v == 5).all() and (wide == 5).all() and v.base is a and a.flags.owndata and v.flags.writeable and not wide.flags.writeable"),
    "objects": ("o = np.array([[1], 'b', None], object); ov = o[1:]", "o[1] = 'c'\nassert ov[0] == 'c'"),
    "odd arrays": ("odd = [np.array(3), np.empty((0, 2)), np.arange(3)[3:], np.arange(2).astype('M8[D]'), np.matrix([[1]]), np.ma.array([1, 2], mask=[0, 1]), np.ma.masked, np.rec.array([(1, 'a')])]; odd_text = repr(odd)", "assert repr(odd) == odd_text and odd[6] is np.ma.masked and type(odd[7]) is np.recarray"),
    "borrowed": ("raw = bytearray(8); over = np.frombuffer(raw, 'u1', offset=2)", "over[0] = 9\nassert raw[2] == 9"),
    "memmap": ("mapped = np.memmap('m.dat', 'u1', 'w+', shape=4); mapped[0] = 1; tail = mapped[2:]", "tail[0] = 2; tail.flush()\nassert open('m.dat', 'rb').read() == bytes([1, 0, 2, 0])"),
    "pandas": ("def frames():\n df = pd.DataFrame({'a': [1., 2.], 'b': [3, 4], 's': ['x', 'y']})\n return df, df['a'], df[:1], pd.Index(df['b']), df['b'].to_numpy()\ndef changed(df, column, *rest):\n df.iloc[0, :2] = 7; column.iloc[1] = 8\n return repr((df, column, rest))\nparts = frames()", "assert changed(*parts) == changed(*frames())"),
    "a frame's attributes": ("named = pd.DataFrame({'a': [1]}); named.name = 'train'; named.attrs['unit'] = 'm'; named.plot", "assert (named.name, named.attrs, list(named)) == ('train', {'unit': 'm'}, ['a'])"),
    "options": ("np.set_printoptions(precision=2); np.seterr(over='raise'); pd.options.display.max_rows = 3", "assert (np.get_printoptions()['precision'], np.geterr()['over'], pd.options.display.max_rows) == (2, 'raise', 3)"),
    "numpy random": ("np.random.seed(1); normal = np.random.randn(2); np.random.seed(1); np.random.randn(); from numpy.random import randn", "assert randn() == normal[1]"),
}  # fmt: skip
TENSORS = {
    "tensor views": ("t = torch.zeros(4, 4); column = t[:, 1]; as_array = t[2:].numpy(); source = np.zeros(4); lent = torch.from_numpy(source[1:])", "t += 1; source += 2\nassert column.sum() == 4 and as_array.sum() == 8 and lent.sum() == 6"),
    "odd tensors": ("odd_tensors = [torch.empty(0), torch.ones(2, dtype=torch.bfloat16), torch.tensor([1j]).conj(), torch.eye(2).to_sparse(), torch.empty(2, device='meta'), torch.ones(1).expand(3), torch.nn.LazyLinear(2).weight]; tensors_text = repr(odd_tensors)", "assert repr(odd_tensors) == tensors_text"),
    "training": ("def start():\n torch.manual_seed(0); net = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Dropout(), torch.nn.Linear(3, 3)); net[2].weight = net[0].weight; opt = torch.optim.Adam(net.parameters()); net[0].bias.register_hook(lambda g: -g)\n return net, opt, torch.optim.lr_scheduler.StepLR(opt, 1)\ndef step(net, opt, schedule):\n loss = net(torch.randn(5, 3)).square().mean(); loss.backward(); opt.step(); schedule.step()\n return loss\nrun = start(); loss = step(*run); loss_text = repr(loss)",
                 "resumed = [step(*run) for _ in range(3)]; straight = start()\nassert [step(*straight) for _ in range(4)] == [loss, *resumed] and repr(loss) == loss_text"),
    "generator": ("own = torch.Generator().manual_seed(3); torch.rand(1, generator=own)", "assert torch.rand(1, generator=own) == torch.rand(2, generator=torch.Generator().manual_seed(3))[1]"),
    "no CUDA": ("torch.set_num_threads(2); torch.backends.cudnn.benchmark = True", "assert not torch.cuda.is_initialized() and torch.get_num_threads() == 2 and torch.backends.cudnn.benchmark"),
}  # fmt: skip

# With no GPU here, storages of one size are saved as if they were on one, in the chunks that CUDA's take.
AS_IF_ON_A_GPU = """
big = torch.arange(1_500_001, dtype=torch.int32); holds_big = {"part": big[1:]}
device, device_name = torch.device("cuda:1"), "cuda"
import sys
def _on_a_gpu(pickler, storage, tensors=sys.modules["_gpuspawner_kernel.tensors"]):
    if (size := storage.nbytes()) != big.nbytes:
        return tensors._reduce_storage(pickler, storage)
    pickler.devices.add("cuda:0")
    return tensors._storage, (pickler.memory, pickler.memory.claim(storage, 0, size, "cuda:0"), size, "cuda:0")
sys.modules["_gpuspawner_kernel.pickling"]._REDUCERS["torch.UntypedStorage"] = _on_a_gpu
"""


@pytest.fixture(scope="module")
def pause(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with Kernel(home, {**corpus.ENVIRONMENT, "JPY_API_TOKEN": TOKEN}) as kernel:
        kernel.run("import os, numpy as np, pandas as pd, torch")
        kernel.run("\n".join(cell for cell, _ in {**ARRAYS, **TENSORS}.values()))
        kernel.run(
            "leaf = torch.ones(2, requires_grad=True); predicted = leaf * leaf; pending = predicted.sum()"
        )
        kernel.run("as_text = np.array([os.environ['JPY_API_TOKEN']]); as_bytes = as_text.astype('S')")
        kernel.call("check")
        kernel.run(AS_IF_ON_A_GPU)
        saved = kernel.save(home / "state")
    with Kernel(home, corpus.ENVIRONMENT) as kernel:
        with (shutil.copytree(home / "state", home / "damaged") / "blocks").open("r+b") as file:
            file.seek(-5_000_000, 2)
            file.write(b"\xff\xff")
        damaged = kernel.restore(home / "damaged"), kernel.call("check")["names"]
        restored = kernel.restore(home / "state")
        yield SimpleNamespace(**locals())


@needs_torch
@pytest.mark.parametrize("case", [*ARRAYS, *TENSORS])
def test_it_comes_back_as_it_was(pause, case):
    pause.kernel.run({**ARRAYS, **TENSORS}[case][1])


@needs_torch
def test_losses_are_named_and_a_graph_that_was_not_kept_fails_loudly(pause):
    assert {loss["name"] for loss in pause.saved["losses"]} == {"as_text", "as_bytes", "pending's grad_fn"}
    assert pause.restored["losses"] == []
    assert (
        "These have their values, but need a new forward pass before backward(): predicted."
        in pause.restored["notes"]
    )
    for cell in ("pending.backward()", "(predicted + leaf).sum().backward()"):
        assert "Run the forward pass again" in dict(pause.kernel.outputs(cell))["error"]


@needs_torch
def test_without_a_gpu_its_tensors_go_to_the_cpu_and_are_named(pause):
    if pause.kernel.run("torch.cuda.device_count()") != "0":
        pytest.skip("this machine has a GPU")
    assert pause.restored["moved_to_cpu"] == ["big", "device", "holds_big"]
    assert (
        "These strings still name a GPU that this server does not have: device_name."
        in pause.restored["notes"]
    )
    pause.kernel.run("assert device.type == 'cpu' and torch.equal(big, torch.arange(1_500_001).int())")


@needs_torch
def test_a_damaged_array_leaves_no_name_bound(pause):
    assert (pause.damaged[0]["problem"]["kind"], pause.damaged[1]) == ("damaged", [])


@pytest.mark.parametrize(
    ("device", "gpus", "now"),
    [
        ("cuda:1", 2, "cuda:1"),
        ("cuda:3", 2, "cuda:1"),
        ("cuda", 1, "cuda"),
        ("cuda:0", 0, "cpu"),
        ("cpu", 1, "cpu"),
    ],
)
def test_where_a_devices_tensors_go(device, gpus, now):
    assert place(device, gpus) == now


def test_a_notebook_of_the_corpus_comes_back_whole():
    result = corpus.compare(corpus.cells_of("python_files_and_logs"))
    assert (result.verdict, result.pauses) == ("whole", 3), result


def test_the_comparison_finds_a_planted_bug_that_a_named_loss_does_not_excuse():
    cells = ["import random; random.seed(1); rows = (i for i in [1])", "random.random()"]
    result = corpus.compare(cells, corpus.forgetting_random_states)
    assert (result.verdict, list(result.named)) == ("DIFFERS", ["rows"])


def _link_with_requirements(name, folder):
    found = distribution(name)
    for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
        if not (folder / top).exists():
            (folder / top).symlink_to(found.locate_file(top))
    for requirement in map(Requirement, found.requires or ()):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            _link_with_requirements(requirement.name, folder)


def test_a_bare_venv_needs_only_the_delivered_zip_and_keeps_its_own_cloudpickle(tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "venv"}))
    _link_with_requirements("ipykernel", packages)
    (packages / "cloudpickle.py").write_text("__version__ = '0.1'\n")
    (archive := tmp_path / "client.zip").write_bytes(pack().files["client.zip"])
    python = tmp_path / "venv/bin/python"

    def source(action, request):
        code = f"import sys; sys.path.insert(0, {str(archive)!r}); from gpuspawner_kernel import calls; print(calls.source({action!r}, {request!r}))"
        return subprocess.check_output([sys.executable, "-I", "-S", "-c", code], text=True)

    with Kernel(tmp_path, python=python, source=source) as kernel:
        kernel.run("import cloudpickle\ndouble = lambda x: 2 * x")
        assert kernel.save(tmp_path / "state")["names"] == ["cloudpickle", "double"]
    (packages / "cloudpickle.py").write_text("__version__ = '0.2.0'\n")
    with Kernel(tmp_path, python=python, source=source) as kernel:
        notes = kernel.restore(tmp_path / "state")["notes"]
        assert notes == ["cloudpickle was version 0.1 when this was saved, and is now 0.2.0."]
        assert kernel.run("double(2), cloudpickle.__version__") == "(4, '0.2.0')"
        assert "ModuleNotFoundError" in dict(kernel.outputs("import gpuspawner_kernel"))["error"]
