"""The notebook images' launchers. Neither program has a login, so neither may listen beyond its pod."""

import runpy
from pathlib import Path

import pytest
from tornado.web import HTTPError
from traitlets.config import Config


@pytest.fixture
def servers(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    config, file = Config(), Path(__file__).parents[2] / "images/notebook/jupyter_config.py"
    runpy.run_path(str(file), {"get_config": lambda: config})
    return config.ServerProxy.servers.get_value({})


def test_each_listens_only_inside_the_pod_and_says_how_to_install_it(servers, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/guide/tools.md").read_text()
    for name, program, address, flags in [
        ("tensorboard", "bin/tensorboard", 6006, {"--host=127.0.0.1", "--port=6006"}),
        ("vscode", ".conda/envs/code-server/bin/code-server", "/s", {"--socket=/s", "--socket-mode=600"}),
    ]:
        with pytest.raises(HTTPError, match="is not installed") as missing:
            servers[name]["command"](address)
        assert f"\n{str(missing.value).split('`')[1]}\n" in manual
        (tmp_path / program).parent.mkdir(parents=True)
        (tmp_path / program).touch(0o755)
        command = servers[name]["command"](address)
        assert command[0] == str(tmp_path / program) and flags <= set(command)
    assert servers["vscode"]["unix_socket"] is True
