"""A job runs the code that was submitted: the client's snapshot, run by the hub's own runner."""

import json
import os
import subprocess
import sys
import textwrap
import time
from importlib.resources import files
from itertools import count
from pathlib import Path

import nbformat
import pytest

from gpuspawner.kube.job_manifests import as_job_pod
from gpuspawner.model.jobs.orders import read_order
from gpuspawner.model.jobs.records import JobRecord
from gpuspawner.model.jobs.sweeps import filled
from gpuspawner_client.submissions import environment, making, selection
from gpuspawner_client.submissions.errors import CannotSubmit
from gpuspawner_client.submissions.store import Store

SCRIPTS = {x.name: x.read_text() for x in (files("gpuspawner") / "hub/jobs/scripts").iterdir() if x.is_file()}
PATH = f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"
IDS = count()


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def write(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip())
        if text.lstrip().startswith("#!"):
            (folder / name).chmod(0o755)
    return folder


def git(folder, *words):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@b", "-c", "protocol.file.allow=always", *words]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder):
    for words in (["init"], ["add", "."], ["commit", "-m", "x"]):
        git(folder, *words)
    return git(folder, "rev-parse", "HEAD")


def submit(command, cwd="~/p", env=None, each=None, live=False):
    words = read_order(json.dumps({"command": command, "each": each}).encode()).command
    source = making.make(words, cwd, env or {}, each or {}, live)
    fields = {"cwd": cwd, "env": {}, "options": {}, "time_limit": None, "submitted": 0}
    return JobRecord(id=f"job{next(IDS)}", command=words, source=source, **fields)


def run(job, code=0, **values):
    """Returns the command's own lines, and the runner's."""
    pod = {"metadata": {}, "spec": {"containers": [{}]}}
    as_job_pod(pod, job.model_copy(update={"command": filled(job.command, values)}), None, SCRIPTS)
    words = [word.replace("$$", "$") for word in pod["spec"]["containers"][0]["args"]]
    env = {"HOME": str(Path.home()), "PATH": PATH}
    done = subprocess.run(words, env=env, cwd=Path.home(), stdout=subprocess.PIPE, text=True)
    assert done.returncode == code, done.stdout
    lines = done.stdout.splitlines()
    notes = [line for line in lines if line.startswith("gpuspawner: ")]
    return [line for line in lines if line not in notes], " ".join(notes)


def spoil(folder, how="edit"):
    for path in [x for x in folder.rglob("*") if x.is_file() and not {".git", "data"} & set(x.parts)]:
        path.unlink() if how == "delete" else path.write_text(path.read_text().replace("old", "new"))


def snapshot_of(job):
    store = Path.home() / ".gpuspawner"
    digest = json.loads((store / "submissions" / f"{job.source.id}.json").read_text())["snapshot"]
    return store / "snapshots" / digest


def kept(job):
    return {key.removeprefix("home/") for key in json.loads((snapshot_of(job) / "manifest.json").read_text())}


PROJECT = {
    "pyproject.toml": "",
    "common.py": "WORD = 'old'",
    "src/lib/__init__.py": "WORD = 'old'",
    "exp/space/model.py": "def word():\n    return 'old'",
    "exp/a.yaml": "old",
    "exp/data/train.csv": "old",
    "exp/child.py": "print('old')",
    "exp/child.sh": "echo old",
    "exp/train.py": """
        import inspect, multiprocessing, os, pathlib, site, subprocess, sys
        sys.path.append("..")
        site.addsitedir(os.path.expanduser("~/.site"))
        import common, lib
        from space import model

        def work():
            print("old", common.WORD)

        if __name__ == "__main__":
            here, config = pathlib.Path(__file__).parent, sys.argv[1].split("=")[1]
            assert os.path.exists(config)
            print("old", common.WORD, lib.WORD, model.word(), pathlib.Path(config).read_text())
            print(inspect.getsource(model.word).split("'")[1])
            os.environ["PYTHONPATH"] = "elsewhere"
            (worker := multiprocessing.get_context("spawn").Process(target=work)).start()
            worker.join()
            subprocess.run([sys.executable, "-m", "child"], env={}, check=True)
            subprocess.run(["sh", "child.sh"], check=True)
            (here / "out").mkdir()
            (here / "out" / "copy.csv").write_text((here / "data" / "train.csv").read_text())
        """,
}


@pytest.mark.parametrize("how", ["edit", "delete"])
def test_code_and_configuration_are_as_submitted_and_data_and_outputs_are_live(home, how):
    project = write(home / "p", PROJECT)
    write(home, {".site/editable.pth": str(project / "src")})
    job = submit(["python", "train.py", "--config={name}.yaml"], "~/p/exp", each={"name": ["a"]})
    spoil(project, how)
    write(project, {"exp/data/train.csv": "fresh"})
    lines, notes = run(job, name="a")
    assert lines == ["old old old old old", "old", "old old", "old", "old"]
    assert (project / "exp/out/copy.csv").read_text() == "fresh"
    assert "Changed since submission: ~/p/common.py" in notes
    assert not list(project.rglob("*.pyc"))  # which would stand for the live files


SHELLS = {
    "scripts/run.sh": """
        #!/bin/bash -e
        cd "$(dirname "${BASH_SOURCE[0]}")/.."
        source "$PWD/scripts/settings.sh"
        export PYTHONPATH=src
        echo old $1 $WORD
        scripts/inner.sh
        PYTHONPATH=. python train.py > "$1.log"
        false
        echo never
        """,
    "scripts/settings.sh": "WORD=old",
    "scripts/inner.sh": "#!/usr/bin/env bash\necho old inner",
    "train.py": "print('old')",
}


@pytest.mark.parametrize(
    ("command", "how"), [("./scripts/run.sh a", "edit"), ("bash -e scripts/run.sh a", "delete")]
)
def test_shell_scripts_and_what_they_call_are_as_submitted(home, command, how):
    project = write(home / "p", SHELLS)
    job = submit(command)
    spoil(project, how)
    write(project, {"scripts/inner.sh": "#!/bin/bash\necho new"})
    assert run(job, code=1)[0] == ["old a old", "old inner"]
    assert (project / "a.log").read_text() == "old\n"
    assert not list(project.rglob(".*"))


@pytest.mark.parametrize(
    "line",
    [
        "source env.sh",
        "source ~/.profile",
        'export "PYTHONPATH=src"',
        "export $(cat .env)",
        "unset PYTHONPATH",
        "main() { . ~/.profile; python t.py; exit; }; main",
    ],
)
def test_a_script_that_replaces_pythonpath_still_runs_the_snapshot(home, line):
    setting = "export PYTHONPATH=src"
    write(home, {".profile": setting, "p/env.sh": setting, "p/.env": "PYTHONPATH=src"})
    write(home / "p", {"run.sh": f"set -eu\n{line}\npython t.py", "t.py": "print('old')"})
    job = submit("bash run.sh")
    write(home / "p", {"t.py": "print('new')"})
    assert run(job)[0] == ["old"]


@pytest.mark.parametrize(
    "recipe", ["t:\n\t@PYTHONPATH=. python t.py", "export PYTHONPATH := .\nt:\n\t@python t.py"]
)
def test_a_makefile_and_the_python_that_it_starts_are_as_submitted(home, recipe):
    project = write(home / "p", {"Makefile": f"{recipe}; echo old", "t.py": "print('old')"})
    job = submit("make t")
    spoil(project)
    assert run(job)[0] == ["old", "old"]


@pytest.mark.parametrize(
    "command",
    [
        "./run.sh | cat",
        "timeout 60 ./run.sh",
        ["python", "-c", "import os; os.system('./run.sh')"],
    ],
)
def test_a_script_for_sh_is_as_submitted_however_it_is_started(home, command):
    script = "#!/bin/sh\necho old; PYTHONPATH=. python t.py"
    project = write(home / "p", {"run.sh": script, "t.py": "print('old')"})
    job = submit(command)
    spoil(project)
    assert run(job)[0] == ["old", "old"]


def test_keeping_pythonpath_leaves_no_trace_in_a_script(home):
    write(home / "p", {"run.sh": "set -x\nfalse | true\necho $? ${PIPESTATUS[0]} last\necho $_"})
    lines = run(submit("bash run.sh"))[0]
    assert sorted(lines) == ["+ echo 0 1 last", "+ echo last", "+ false", "+ true", "0 1 last", "last"]


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    "line",
    [
        '. "$(dirname "$0")/lib/a.sh"',
        ". $(dirname $(realpath $0))/lib/a.sh # why",
        "if true; then . ./lib/a.sh; fi",
        ". ./lib/both.sh",
        "WORD=old; sh -e lib/say.sh; exit",
    ],
)
def test_what_a_script_includes_is_as_submitted(home, shell, line):
    included = {
        "lib/a.sh": "WORD=old",
        "other/a.sh": "WORD=old",
        "lib/say.sh": "echo old",
        "lib/both.sh": '[ "$SEEN" ] || { SEEN=1; . ./lib/both.sh; }\n. ./lib/a.sh\nexport PYTHONPATH=src',
    }
    script = f". ~/a.sh\n{line}\nWORD=$WORD python t.py"
    program = "import os; print({'old': 'old'}[os.environ['WORD']])"
    write(home, {"a.sh": ""})  # which has only its name in common with the snapshot's
    project = write(home / "p", {**included, "run.sh": script, "t.py": program})
    job = submit(f"{shell} run.sh")
    spoil(project)
    assert run(job)[0] == ["old"]
    assert not list(project.rglob(".*"))


@pytest.mark.parametrize(
    "line",
    [
        "# usage: run.sh <gpu> a.yaml",
        'echo "settings -> a.yaml" > /dev/null',
        "[ -f a.yaml ] || cp example.yaml a.yaml",
        'if [ ! -e "./a.yaml" ]; then\n  echo default > a.yaml\nfi',
    ],
)
def test_a_write_that_a_script_only_speaks_of_does_not_make_a_file_live(home, line):
    script = f"{line}\npython -c 'print(open(\"a.yaml\").read())'"
    project = write(home / "p", {"run.sh": script, "a.yaml": "old"})
    job = submit("bash run.sh")
    spoil(project)
    assert run(job)[0] == ["old"]


def test_a_change_that_leaves_a_files_size_and_time_is_noticed(home):
    write(home, {"p/a.yaml": "old", "q/a.yaml": "new"})
    job = submit("cat a.yaml")
    path = home / f".gpuspawner/submissions/{job.source.id}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"taken": time.time() + 60}))
    (home / "p").rename(home / "earlier")
    (home / "q").rename(home / "p")
    assert run(job)[0] == ["old"]


def test_the_projects_that_are_installed_as_editable_come_along(home):
    def installed(name, **about):
        return {f"{name}-1.dist-info/direct_url.json": json.dumps({"url": (home / name).as_uri(), **about})}

    write(home, {f"{name}/lib.py": "" for name in ("p", "a b", "legacy", "copied")})
    write(home / "env", {"bin/python": "#!/bin/sh", "pyvenv.cfg": ""})
    write(
        home / "env/lib/python3.9/site-packages",
        installed("a b", dir_info={"editable": True})
        | installed("copied", dir_info={})
        | installed("gone", dir_info={"editable": True})
        | {"bad-1.dist-info/direct_url.json": "[]"},
    )
    write(home / ".local/lib/python3.9/site-packages", {"legacy.egg-link": f"{home}/legacy\n."})
    expected = {"p/lib.py", "a b/lib.py", "legacy/lib.py"}
    assert kept(submit("torchrun lib.py", env={"PATH": f"{home}/env/bin"})) == expected
    assert kept(submit(["../env/bin/python", "lib.py"])) == expected


def test_another_program_reads_the_submitted_file_and_writes_the_live_one(home):
    project = write(home / "p", {"a.yaml": "old\n", "b.yaml": "old\n"})
    reads, writes = (
        submit("cat a.yaml | tr a-z A-Z"),
        submit(["dd", "if=a.yaml", "of=b.yaml", "status=none", "conv=ucase"]),
    )
    spoil(project)
    assert run(reads)[0] == ["OLD"] and run(writes)[0] == []
    assert {x.name: x.read_text() for x in project.iterdir()} == {"a.yaml": "new\n", "b.yaml": "OLD\n"}


@pytest.mark.parametrize(
    "tune",
    [
        ["python", "-c", "import os; open('x', 'w').write('tuned'); os.replace('x', 'best.yaml')"],
        "echo tuned > best.yaml",
        ["sort", "-o", "best.yaml", "data/best"],
    ],
)
def test_what_an_earlier_job_rewrites_is_read_live(home, tune):
    write(
        home / "p",
        {"best.yaml": "stale", "data/best": "tuned", "use.py": "print(open('best.yaml').read().strip())"},
    )
    first, second = submit(tune), submit(["python", "use.py", "--config", "best.yaml"])
    run(first)
    lines, notes = run(second)
    assert lines == ["tuned"] and "Rewritten by another job" in notes
    assert (snapshot_of(second) / "home/p/best.yaml").read_text() == "stale"


def test_a_job_reads_back_its_own_writes_and_its_named_output(home):
    script = (
        "import sys\nopen('a.yaml', 'w').write('own')\nprint(open('a.yaml').read(), open(sys.argv[2]).read())"
    )
    project = write(home / "p", {"a.yaml": "old", "table.yaml": "old", "t.py": script})
    job = submit(["python", "t.py", "--out", "table.yaml"])
    write(project, {"table.yaml": "reset"})
    assert run(job) == (["own reset"], "")


def test_a_notebook_and_its_imports_are_as_submitted(home):
    project = write(home / "p", {"model.py": "WORD = 'old'"})
    cells = [nbformat.v4.new_code_cell("import model; print('old', model.WORD)")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), project / "Bob's run (2).ipynb")
    job = submit("Bob's run (2).ipynb")
    spoil(project, "delete")
    assert "old old" in run(job)[0]
    assert (project / f"Bob's run (2).{job.id}.ipynb").exists()


def test_a_traceback_shows_the_submitted_line_and_a_live_import_is_named(home):
    project = write(home / "p", {"t.py": "import later\nraise KeyError('old')"})
    job = submit("python t.py")
    write(project, {"t.py": "\n\nnew", "later.py": ""})
    os.utime(project / "later.py", (time.time() + 1,) * 2)
    lines, notes = run(job, code=1)
    assert lines[1:3] == [f'  File "{project}/t.py", line 2, in <module>', "    raise KeyError('old')"]
    assert "later.py is not in the snapshot" in notes


def test_a_job_that_cannot_use_its_snapshot_does_not_run(home):
    write(home / "p", {"t.py": "print('ran')"})
    assert "With -I, Python cannot use the snapshot" in run(submit("python -I t.py"), code=125)[1]
    job = submit("python t.py")
    (snapshot_of(job) / "home/p/t.py").write_text("print('damaged')")
    lines, notes = run(job, code=125)
    assert not lines and "is missing or damaged; submit the job again." in notes
    job = submit("python t.py")
    assert run(job)[0] == ["ran"]
    (home / ".gpuspawner").rename(home / "elsewhere")
    assert "your home is not on a volume" in run(job.model_copy(update={"attempt": 2}), code=125)[1]


def test_a_live_job_has_its_variables_and_the_files_as_they_are(home):
    project = write(home / "p", {"t.sh": "echo old $WANDB_PROJECT"})
    job = submit("sh t.sh", env={"WANDB_PROJECT": "a b"}, live=True)
    spoil(project)
    assert run(job) == (["new a b"], "")
    assert (home / f".gpuspawner/submissions/{job.source.id}.json").stat().st_mode & 0o777 == 0o600
    assert (home / ".gpuspawner").stat().st_mode & 0o777 == 0o700


MIXED = {
    **dict.fromkeys(["t.py", "data/loader.py", "configs/dataset/a.yaml", "configs/b.txt", "params.json"], ""),
    **dict.fromkeys(
        ["data/train.json", "results.json", "a.csv", "wandb/run/files/config.yaml", "notes.txt"], ""
    ),
    **dict.fromkeys(["env/pyvenv.cfg", "env/bin/x.py", ".cache/x.py", "other.ipynb"], ""),
    "big.yaml": "x" * 1_100_000,
    "bin/tool": "#!/bin/sh",
}
CODE = {"t.py", "data/loader.py", "configs/dataset/a.yaml", "configs/b.txt", "params.json", "bin/tool"}


def test_a_home_without_git_gives_its_code_and_no_data(home):
    write(home, MIXED)
    job = submit("python t.py --out results.json", "~")
    assert kept(job) == CODE and (job.source.commit, job.source.dirty) == (None, None)


def test_git_says_what_belongs_to_a_project(home, monkeypatch):
    commit(write(home / "library", {"lib.py": ""}))
    project = write(home / "p", {".gitignore": "local*", "first.py": "", "local.py": "", "local.yaml": ""})
    git(project, "init")
    git(project, "submodule", "add", str(home / "library"))
    head = commit(project)
    clean = submit("python first.py")
    assert (clean.source.commit, clean.source.dirty) == (head, False)
    write(project, MIXED)
    job = submit("python ../t.py --config ../local.yaml", "~/p/bin")
    assert kept(job) == {f"p/{name}" for name in (*CODE, "first.py", "local.yaml", "library/lib.py")}
    assert job.source.dirty is True
    monkeypatch.setenv("PATH", "/no/git")
    assert submit("true").source.message.endswith(f"{head[:7]} and perhaps with uncommitted changes.")


def test_code_that_reaches_up_takes_its_parent_along(home):
    write(home / "p", {"common.py": "", "exp/t.py": "import sys; sys.path.append('..')", "alone/t.py": ""})
    assert "p/common.py" in kept(submit("python t.py", "~/p/exp"))
    assert kept(submit("python t.py", "~/p/alone")) == {"p/alone/t.py"}


def test_a_project_that_is_too_large_or_missing_is_refused(home, monkeypatch):
    write(home / "p", {f"many/{n}.py": "" for n in range(4)})
    monkeypatch.setattr(selection, "MOST_FILES", 3)
    with pytest.raises(CannotSubmit, match=r"may hold 3 files .* most in .*/p/many; run it from"):
        submit("true")
    with pytest.raises(CannotSubmit, match="no folder ~/q"):
        submit("true", "~/q")
    with pytest.raises(CannotSubmit, match=r"no notebook a b\.ipynb"):
        submit("a b.ipynb")


def test_snapshots_are_shared_and_only_those_that_no_job_needs_are_cleared(home):
    project = write(home / "p", {"t.py": "old", "same.py": "same"})
    forgotten, listed = submit("true"), submit("true")
    write(project, {"t.py": "second"})
    gone = submit("true")
    first, second = snapshot_of(listed), snapshot_of(gone)
    assert snapshot_of(forgotten) == first != second
    assert (first / "home/p/same.py").samefile(second / "home/p/same.py")
    for path in [*first.parent.iterdir(), *(home / ".gpuspawner/submissions").iterdir()]:
        os.utime(path, (0, 0))
    write(project, {"t.py": "third"})
    on_its_way = submit("true")
    Store().tidy(lambda: {listed.source.id})
    assert set(first.parent.iterdir()) == {first, snapshot_of(on_its_way)}
    assert {x.stem for x in (home / ".gpuspawner/submissions").iterdir()} == {
        listed.source.id,
        on_its_way.source.id,
    }


def test_only_the_users_own_variables_come_along():
    at_start = {"PATH": "/bin", "OMP_NUM_THREADS": "1", "HF_HOME": "/a", "JUPYTERHUB_API_TOKEN": "s3cret"}
    own = {"HF_HOME": "/b", "WANDB_PROJECT": "w", "MASTER_PORT": "1234"}
    pods = {
        "CUDA_VISIBLE_DEVICES": "",
        "HUB_PORT": "tcp://10.0.0.1:8081",
        "HUB_SERVICE_HOST": "h",
        "MEM_LIMIT": "1",
    }
    now = {**at_start, **own, **pods, "MPLBACKEND": "inline", "AUTH": "Bearer s3cret"}
    assert environment.exported(now, at_start) == {"PATH": "/bin", **own}
    assert environment.given(["A=b=c", "B=", "MPLBACKEND"], now) == {
        "A": "b=c",
        "B": "",
        "MPLBACKEND": "inline",
    }
    for option, words in [
        ("UNSET", "not exported"),
        ("a b=c", "not a variable"),
        ("JUPYTERHUB_API_TOKEN", "cannot set"),
    ]:
        with pytest.raises(CannotSubmit, match=words):
            environment.given([option], now)


def test_a_typed_command_means_what_it_would_in_a_shell(home):
    write(home / "p", {"a.csv": "", "b.csv": ""})
    assert run(submit("echo ~ *.csv $X > out && cat out | tr , ' '", env={"X": "x"}))[0] == [
        f"{home} a.csv b.csv x"
    ]
    run(submit("false | cat"), code=1)
    assert run(submit(["echo", "~", ">", "$X"]))[0] == ["~ > $X"]


def test_a_sweeps_value_is_only_text_in_a_typed_command(home):
    (home / "p").mkdir()
    value = "a  * '\"; $(touch x) `id` {v}"
    text = """printf '%s\\n' {v} "<{v}>" '<{v}>' ${v} "$(printf %s {v})" $(({n} + 1)) {other} | cat"""
    job = submit(text, each={"v": [value], "n": [2]})
    assert run(job, v=value, n=2)[0] == [value, f"<{value}>", f"<{value}>", value, value, "3", "{other}"]
