"""What a user keeps through a switch and a pause, as one story, on a plain image and a ReadWriteOnce home."""

import json
from contextlib import closing

import websocket

from tests.support import wait_for
from tests.support.client import TIMEOUT
from tests.support.kernels import Notebook
from tests.support.manifests import claims_of, home_of, pod_of
from tests.support.wheels import wheel

CPU, GPU = {"profile": "cpu"}, {"profile": "gpu"}
EXIT = "import os; os._exit(9)\n"
# A server that read any of these would not start.
BREAKS_A_SERVER = {
    "jupyterhub/__init__.py": EXIT,
    "jupyter_server/__init__.py": EXIT,
    "by_magic-1.data/data/etc/jupyter/jupyter_server_config.py": EXIT,
    "by_magic-1.data/data/share/jupyter/labextensions/cut/package.json": '{"name": "cu',
    "by_magic-1.data/data/share/jupyter/labextensions/widget/package.json": json.dumps(
        {"name": "my-widget", "version": "1.0.0", "jupyterlab": {"_build": {"load": "static/entry.js"}}}
    ),
}
WHEELS = {
    "by_magic-1": wheel("by_magic", "1", BREAKS_A_SERVER),
    "by_shell-2": wheel("by_shell", "2"),
    "json5-99": wheel("json5", "99"),  # of which the image has an earlier one, for JupyterLab
}
INSTALL = """
for name, content in {wheels!r}.items():
    with open(f"{{name}}-py3-none-any.whl", "wb") as file:
        file.write(content)
del file
%pip install --quiet --no-index by_magic-1-py3-none-any.whl
!pip install --quiet --no-index by_shell-2-py3-none-any.whl
import by_magic, by_shell
"""
VERSIONS = "import by_magic, by_shell, json5; print(by_magic.VERSION, by_shell.VERSION, json5.VERSION)"


def in_terminal(notebook, token, script):
    """The words that a script prints in one of JupyterLab's terminals, which stays open."""
    name = notebook.api("POST", "terminals").json()["name"]
    url = f"ws{notebook.url.removeprefix('http')}/terminals/websocket/{name}"
    headers = {"Authorization": f"Bearer {token}"}
    with closing(websocket.create_connection(url, 3 * TIMEOUT, header=headers)) as connection:
        connection.send(json.dumps(["stdin", f"echo BE''GIN; {script}; echo E''ND\r"]))
        output = ""
        while "END" not in output:
            kind, text = json.loads(connection.recv())
            output += text if kind == "stdout" else ""
    return output.partition("BEGIN")[2].partition("END")[0].split()


def keep_work(hub):
    """ada has a CPU server, and boss holds every GPU."""
    token = hub.token("ada")
    notebook = Notebook(f"{hub.url}/user/ada", token)

    def ask(method, route, **body):
        return hub.api(method, f"gpu/{route}", token, json=body or None)

    def until(state):
        def reached():
            entry = ask("GET", "pause").json()
            assert not entry["problem"], entry
            return entry["state"] == state and not entry["switch"] and entry

        return wait_for(reached, what=f"ada's server to be {state}")

    assert claims_of(hub)[home_of(hub, "ada")]["spec"]["accessModes"] == ["ReadWriteOnce"]
    assert "Error" not in notebook.run(INSTALL.format(wheels=WHEELS))
    # Nothing can be downloaded here, so the conda environments are empty.
    installs = ["pip install --no-index json5-99-*.whl"]
    installs += [f"{tool} create --yes --offline --name by-{tool}" for tool in ("conda", "mamba")]
    assert (
        in_terminal(notebook, token, f"({' && '.join(installs)}) >install.log 2>&1 || cat install.log") == []
    )

    notebook.run("import pathlib; results = [1]; same = results; pathlib.Path('/tmp/table.csv').touch()")
    refused = ask("POST", "pause")
    assert (refused.status_code, refused.json().get("names")) == (409, ["/tmp/table.csv"]), refused.text
    notebook.run("!rm /tmp/table.csv")

    switch = ask("POST", "switch", **GPU)
    assert switch.status_code == 202, switch.text
    hub.kill()
    wait_for(lambda: ask("GET", "pause").json()["waiting"], what="the switch to be back in line")
    assert notebook.run("results.append(2); print(results)") == "[1, 2]"
    hub.stop("boss")
    assert until("running")["options"]["profile"] == "gpu"
    assert notebook.run("results.append(3); print(same)") == "[1, 2, 3]"
    assert notebook.run("!echo $NVIDIA_VISIBLE_DEVICES").startswith("GPU-")

    paused = ask("POST", "pause")
    assert paused.ok, paused.text
    hub.kill()
    assert until("paused")["paused"]["losses"] == []
    assert pod_of(hub, "ada") is None
    assert ask("POST", "resume").ok
    until("running")
    assert notebook.run("print(results, same is results)") == "[1, 2, 3] True"
    (kernel,) = notebook.api("GET", "gpuspawner/status").json()["resumed"]["kernels"]
    assert (kernel["notebook"], kernel["outcome"], kernel["losses"]) == ("work.ipynb", "restored", [])

    # The kubelet has given the group the rest of the home.
    assert hub.shell("ada", "stat --format=%a install.log") == "664"
    assert set(hub.shell("ada", "find .gpuspawner -printf '%y%m '").split()) == {"d700", "f600"}

    script = f"python -c '{VERSIONS}'; by_shell; for env in by-conda by-mamba; do conda activate $env; echo $CONDA_PREFIX; done"
    environments = [f"/home/jovyan/.conda/envs/by-{tool}" for tool in ("conda", "mamba")]
    assert in_terminal(notebook, token, script) == ["1", "2", "99", "2", *environments]
    assert "my-widget" in hub.login("ada").get(f"{notebook.url}/lab").text
    return notebook
