"""Saving and restoring, in real kernels that import no large library. Most tests share one pause."""

import json
import shutil
import stat
import zlib
from types import SimpleNamespace

import pytest

from gpuspawner_kernel import calls
from tests.support.kernels import Kernel
from tests.support.waiting import wait_for

TOKEN = "5f1c0ffee0ddba11a5b0a7c0ffee1234"

# Before the pause, and what must be true after it.
KEPT = {
    "globals": ("rate = 1\ndef scaled(): return rate\nclass Has:\n def get(self): return rate", "rate = 2\nassert scaled() == Has().get() == 2 and scaled.__globals__ is globals()"),
    "globals in loading": ("class Late:\n def __setstate__(self, state): self.root = math.sqrt(9)\nlate = Late(); late.x = 1\nimport math", "assert late.root == 3"),
    "closures": ("def pair():\n n = 0\n def up():\n  nonlocal n; n += 1\n def again(k): return again(k - 1) if k else n\n return up, again\nup, read = pair(); up()", "up()\nassert read(3) == 2"),
    "sharing": ("shared = [1]; holder = {'a': shared}; shared.append(holder)", "assert holder['a'] is shared and shared[1] is holder"),
    "vars": ("import argparse\nargs = argparse.Namespace(rate=1); options = vars(args)", "args.rate = 2\nassert options == {'rate': 2}"),
    "namespace": ("space = globals()", "assert space is globals()"),
    "slots": ("class Slim:\n __slots__ = ('a', '__b')\n class Inner: pass\nslim = Slim(); slim.a = 1", "assert slim.a == 1 and not hasattr(slim, '__dict__') and Slim.Inner.__qualname__ == 'Slim.Inner'"),
    "metaclass": ("class Meta(type):\n made = []\n def __init__(cls, *args): Meta.made.append(cls.__name__)\nclass One(metaclass=Meta): pass\nclass Two(One): pass", "class Three(Two): pass\nassert Meta.made == ['One', 'Two', 'Three']"),
    "override": ("class Parent: n = 1\nclass Child(Parent): n = 1", "Parent.n = 2\nassert Child.n == 1"),
    "redefined": ("class Old: pass\nold = Old()\nclass Old: pass", "assert not isinstance(old, Old) and type(old).__name__ == 'Old'"),
    "enum": ("import enum\nclass Card(enum.Enum):\n A = (1, 'x'); ALIAS = (1, 'x')\n def __init__(self, n, s): self.n = n\nclass Mode(str, enum.Enum): ON = 'on'\nclass Level(enum.IntFlag): R = 1; W = 2\nchosen = [Card.A, Mode.ON, Level.R | Level.W]", "assert chosen[0] is Card.ALIAS and Card.A.n == 1 and chosen[1:] == ['on', 3] and Mode('on') is chosen[1]"),
    "typing": ("import typing, dataclasses\nT = typing.TypeVar('T'); Id = typing.NewType('Id', int)\nclass Row(typing.NamedTuple): a: int = 1\nclass Spec(typing.TypedDict): a: int\n@dataclasses.dataclass\nclass Box(typing.Generic[T]): item: T\nbox = Box[int](Row())", "assert box == Box(Row(1)) and isinstance(box.item, Row) and Spec(a=Id(1)) == {'a': 1} and dataclasses.fields(Box)[0].default is dataclasses.MISSING"),
    "dispatch": ("import functools\n@functools.singledispatch\ndef show(x): return 'any'\n@show.register(int)\ndef _show(x): return 'int'", "show.register(str, lambda x: 'str')\nassert [show(1), show(''), show(.5)] == ['int', 'str', 'any']"),
    "wrappers": ("class Attrs(dict):\n __getattr__ = dict.__getitem__\nclass Same(dict):\n def __init__(self): self.__dict__ = self\nclass Wrap:\n def __init__(self, x): self.x = x\n def __getattr__(self, name): return getattr(self.x, name)\nattrs = Attrs(a=1); wrap = Wrap([2]); same = Same(); same.a = 1", "same.b = 2\nassert attrs.a == 1 and wrap.pop() == 2 and same == {'a': 1, 'b': 2}"),
    "sentinels": ("import _collections_abc, configparser\nunset = configparser._UNSET; mine = object(); mines = [mine]", "assert unset is configparser._UNSET and mines[0] is mine"),
    "views": ("import types, weakref\ntable = {}; keys = table.keys(); frozen = types.MappingProxyType(table); buffer = bytearray(2); window = memoryview(buffer); weak = weakref.ref(slim.Inner)", "table['k'] = 1; window[0] = 7\nassert list(keys) == list(frozen) == ['k'] and buffer[0] == 7 and weak() is Slim.Inner"),
    "iterators": ("import itertools\nitems = [1, 2]; walker = iter(items); next(walker); left, right = itertools.tee(range(3)); next(left); spent = (i for i in items); list(spent)", "items.append(3)\nassert list(walker) == [2, 3] and (next(left), next(right)) == (1, 0) and list(spent) == []"),
    "closed file": ("with open('kept.txt', 'w') as written: written.write('whole')", "assert written.closed and (written.name, written.mode) == ('kept.txt', 'w') and open(written.name).read() == 'whole'"),
    "submodule": ("import xml.dom.minidom", "assert xml.dom.minidom.parseString('<a/>')"),
    "patches": ("import textwrap, fractions, string\nfill = textwrap.fill\ntextwrap.fill = functools.wraps(fill)(lambda s: fill(s).upper())\nstring.digits = '01'\nsetattr(fractions.Fraction, 'twice', lambda self: self * 2)", "assert textwrap.fill('a') == 'A' and fill('a') == 'a' and string.digits == '01' and fractions.Fraction(2).twice() == 4"),
    "a library's object": ("from reprlib import aRepr\naRepr.maxlist = 1", "assert aRepr.maxlist == 1 and __import__('reprlib').repr([1, 2]) == '[1, ...]'"),
    "source": ("import inspect\ndef documented():\n    return 1 / 0", "assert inspect.getsource(documented) == 'def documented():\\n    return 1 / 0\\n'"),
    "pickle": ("import pickle\nclass Plain: pass\nplain = Plain()", "assert type(pickle.loads(pickle.dumps(plain))) is Plain"),
    "random": ("import random\nfrom random import random as draw\nrandom.seed(1); expected = [draw(), draw()]; random.seed(1)", "assert [draw(), random.random()] == expected"),
    "process": ("import os, sys\nos.mkdir('inner'); os.chdir('inner'); os.rename('../kept.txt', 'kept.txt'); sys.path.insert(0, '/first'); sys.path.append('/last'); environ = os.environ\nenviron['MINE'] = '1'; del environ['REMOVED']; environ['SOME_PATH'] = '/mine:' + environ['SOME_PATH']; environ['NVIDIA_VISIBLE_DEVICES'] = 'all'",
                "assert os.getcwd().endswith('/inner') and (sys.path[0], sys.path[-1]) == ('/first', '/last') and '/old-image' not in sys.path and environ is os.environ\nassert [environ.get(name) for name in ('MINE', 'REMOVED', 'SOME_PATH', 'NVIDIA_VISIBLE_DEVICES', 'UNTOUCHED', 'JUPYTERHUB_API_TOKEN')] == ['1', None, '/mine:/new', 'new', 'new', 'new-token']"),
    "shadowed builtins": ("exec = len = 'mine'", "assert exec == 'mine'"),
}  # fmt: skip

LOST = {
    "generator": ("(i for i in shared)", "a generator"),
    "mixed": ("[first_seen_here, generator]", "a generator"),
    "log": ("open('log.txt', 'w'); log.write('buffered')", "an open file"),
    "listener": ("__import__('socket').socket()", "an open socket"),
    "pipe": ("__import__('multiprocessing').Pipe()", "an open pipe"),
    "database": ("__import__('sqlite3').connect(':memory:')", "an open database connection"),
    "temporary": ("__import__('tempfile').TemporaryDirectory(dir='.')", "a temporary folder"),
    "held": ("threading.Lock(); held.acquire()", "a lock that is held"),
    "thread": ("threading.Thread(target=held.acquire, name='waiter', daemon=True); thread.start()", "a running thread"),
    "by_id": ("{id(shared): 1}", "keyed by id(), which differs in a new kernel"),
    "deep": ("functools.reduce(lambda inner, _: [inner], range(50000), [])", "nested too deeply"),
    "token": ("os.environ['JUPYTERHUB_API_TOKEN']", "a copy of the hub's token"),
    "copied": ("dict(os.environ)", "a copy of the hub's token"),
    "large": ("bytes((1 << 20) - 9) + token.encode()", "a copy of the hub's token"),
}  # fmt: skip

OWN = "seen = []\nbatches = None\nclass Counted:\n count = 0\n def __init__(self): Counted.count += 1\n"
FRAGILE = """
import own, gone
own.seen.append(1); own.Counted(); vars(own).update(batches=(n for n in [1]))
class Fragile:
    def __setstate__(self, state): raise ValueError("no")
fragile = Fragile(); fragile.part = [1]
before = {"inner": [2], "bad": fragile, "after": [3]}
inner, after, part = [before["inner"]], [before["after"]], fragile.part
also_inner = before["inner"]
def closes_over(x=None): return lambda: x
closure = closes_over(gone.Thing())
"""


@pytest.fixture(scope="module")
def pause(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "own.py").write_text(OWN + "def version(): return 1\n")
    (home / "gone.py").write_text("class Thing: pass\n")
    names = ("REMOVED", "UNTOUCHED", "NVIDIA_VISIBLE_DEVICES")
    old = {**dict.fromkeys(names, "old"), "SOME_PATH": "/old", "PYTHONPATH": "/old-image"}
    new = {**dict.fromkeys(names, "new"), "SOME_PATH": "/new", "JUPYTERHUB_API_TOKEN": "new-token"}
    with Kernel(home, {**old, "JUPYTERHUB_API_TOKEN": TOKEN}) as kernel:
        kernel.run(FRAGILE)
        kernel.run("\n".join(cell for cell, _ in KEPT.values()))
        kernel.run(
            "import threading\nfirst_seen_here = [0]\n"
            + "\n".join(f"{name} = {cell}" for name, (cell, _) in LOST.items())
        )
        kernel.run(f"os.environ['COPY'] = token\n{TOKEN!r}")
        kernel.run(
            "import asyncio\nasync def poll(): await asyncio.Event().wait()\nasyncio.get_event_loop().call_later(1e6, print, asyncio.ensure_future(poll()))\nshared"
        )
        checked, saved = kernel.call("check"), kernel.save(home / "state")
        unchanged = kernel.run("draw() == expected[0], sorted(n for n in globals() if n[0] != '_')")
    (home / "gone.py").unlink()
    (home / "own.py").write_text(OWN + "def version(): return 'two'\n")
    with Kernel(home, new) as kernel:
        refusals = {name: _refusal(kernel, home, name, *how) for name, how in SPOILED.items()}
        restored = kernel.restore(home / "state")
        history = (
            kernel.run("_ is _5 is Out[5] is shared, In[5][-6:], _i[-6:], 4 in Out"),
            kernel.execution_count,
        )
        yield SimpleNamespace(**locals())


def _flip(data):
    return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]


def _other_python(data):
    body = json.dumps({**json.loads(data[9:]), "python": "3.7.1", "bytecode": "420d0d0a"}).encode()
    return b"%08x\n" % zlib.crc32(body) + body


SPOILED = {
    "flipped": ("objects.pickle", _flip),
    "cut": ("objects.pickle", lambda data: data[:-1]),
    "longer": ("blocks", lambda data: data + b"x"),
    "manifest": ("manifest", _flip),
    "unfinished": ("manifest", lambda data: b""),
    "python": ("manifest", _other_python),
}


def _refusal(kernel, home, name, file, change):
    path = shutil.copytree(home / "state", home / name) / file
    path.write_bytes(change(path.read_bytes()))
    return kernel.restore(home / name), kernel.call("check")["names"]


@pytest.mark.parametrize("case", KEPT)
def test_it_comes_back_as_it_was(pause, case):
    pause.kernel.run(KEPT[case][1])


def test_what_cannot_be_saved_is_named_and_undefined(pause):
    token = "a copy of the hub's token"
    expected = {name: why for name, (_, why) in LOST.items()}
    expected |= {
        "waiter": "a running thread",
        "poll": "a running asyncio task",
        "own.batches": "a generator",
        "$COPY": token,
        "Out[4]": token,
    }
    assert {loss["name"]: loss["why"] for loss in pause.saved["losses"]} == expected
    assert pause.kernel.run(f"set({list(LOST)}) & set(globals()), first_seen_here") == "(set(), [0])"
    assert (pause.home / "inner/log.txt").read_text() == "buffered"


def test_a_variable_that_fails_to_load_costs_only_what_holds_it(pause):
    losses = {loss["name"]: loss["why"] for loss in pause.restored["losses"]}
    assert set(losses) == {"fragile", "before", "gone", "closure"}
    assert losses["before"] == "it did not load (ValueError: no)"
    assert set(pause.restored["names"]) == set(pause.saved["names"]) - set(losses)
    assert pause.restored["keep"]
    pause.kernel.run(f"assert not set({list(losses)}) & set(globals())")
    assert pause.kernel.run("inner[0] is also_inner, after, part") == "(True, [[3]], [1])"


def test_an_edited_module_keeps_its_data_and_is_noted(pause):
    assert pause.kernel.run("own.seen, own.Counted.count, own.version()") == "([1], 1, 'two')"
    assert f"{pause.home}/own.py has been edited since it was imported" in pause.restored["notes"][0]


def test_history_and_the_count_go_on(pause):
    assert pause.history == ("(True, 'shared', 'shared', False)", 6)


def test_a_check_says_what_a_save_does_and_neither_changes_the_kernel(pause):
    for key in ("problem", "names", "losses", "paths"):
        assert pause.checked[key] == pause.saved[key]
    drew_the_same, names = eval(pause.unchanged)
    assert drew_the_same
    assert set(names) - {"In", "Out", "exit", "quit", "open", "get_ipython"} == {
        name for name in [*pause.saved["names"], *LOST] if name[0] != "_"
    }
    assert {f"{pause.home}/inner", f"{pause.home}/inner/kept.txt"} <= set(pause.saved["paths"])


def test_the_files_are_private_and_without_the_token(pause):
    files = list((pause.home / "state").iterdir())
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    assert not any(TOKEN.encode() in file.read_bytes() for file in files)
    assert sum(file.stat().st_size for file in files) == pause.saved["bytes"]


@pytest.mark.parametrize("name", SPOILED)
def test_a_spoiled_state_binds_nothing(pause, name):
    answer, names = pause.refusals[name]
    assert names == answer["names"] == []
    assert (answer["problem"]["kind"], answer["keep"]) == (
        ("incompatible", True) if name == "python" else ("damaged", False)
    )


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("work")) as running:
        running.run("data = bytes(100_000)")
        yield running


@pytest.mark.parametrize(
    ("limits", "kind"), [({"max_bytes": 50_000}, "too_large"), ({"seconds": 0}, "no_time")]
)
def test_a_save_that_passes_a_limit_leaves_nothing(kernel, tmp_path, limits, kind):
    assert kernel.save(tmp_path / "state", **limits)["problem"]["kind"] == kind
    assert not list((tmp_path / "state").iterdir())


def test_a_full_disk_is_not_blamed_on_a_variable(kernel, tmp_path):
    (tmp_path / "objects.pickle").symlink_to("/dev/full")
    answer = kernel.call("save", folder=str(tmp_path), max_bytes=1 << 30, seconds=60)
    assert (answer["problem"]["kind"], answer["losses"], list(tmp_path.iterdir())) == ("no_room", [], [])


def test_a_held_kernel_runs_no_cell_and_its_next_one_ends_the_state(kernel, tmp_path):
    hold, valid, ran = tmp_path / "hold", tmp_path / "valid", tmp_path / "ran"
    hold.touch()
    valid.touch()
    answer = kernel.send("save", folder=str(tmp_path), hold=str(hold), hold_seconds=60, valid=str(valid))
    kernel.client.execute(
        f"import os; os.mkdir({str(ran)!r} + str(os.path.exists({str(valid)!r}) or os.path.exists({str(hold)!r})))"
    )
    wait_for(answer.exists)
    kernel.manager.interrupt_kernel()
    assert valid.exists() and answer.with_name(answer.name + ".started").exists()
    hold.unlink()
    kernel.run("pass")
    assert [path.name for path in tmp_path.glob("ran*")] == ["ranFalse"]


def test_a_widgets_message_ends_the_state_and_a_check_does_not(kernel, tmp_path):
    (valid := tmp_path / "valid").touch()
    kernel.save(tmp_path / "state", valid=str(valid), hold=str(valid), hold_seconds=0)
    kernel.call("check")
    assert valid.exists()
    kernel.client.shell_channel.send(kernel.client.session.msg("comm_msg", {"comm_id": "slider", "data": {}}))
    wait_for(lambda: not valid.exists())


def test_no_call_keeps_a_variable_alive(kernel, tmp_path):
    kernel.run("import gc, weakref; gc.disable(); large = {1}; bad = [large, (i for i in [1])]")
    kernel.call("check")
    kernel.save(tmp_path / "state")
    gone = "alive = weakref.ref(large); large = bad = None; alive() is None"
    assert kernel.run(gone) == "True"
    kernel.restore(tmp_path / "state")
    assert kernel.run(gone) == "True"


def test_an_unknown_action_is_refused():
    with pytest.raises(ValueError, match="not one of check, save, restore"):
        calls.source("load", {})
