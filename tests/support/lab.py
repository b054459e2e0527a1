"""Use real JupyterLab in a browser."""

import os
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from .pages import LAB_LOADS, log_in


def require_installed_frontend():
    source = Path(__file__).parents[2] / "client/jupyterlab_gpuspawner/frontend"
    copy = Path(sys.prefix, "share/jupyter/labextensions/jupyterlab-gpuspawner")
    for path in source.rglob("*.*"):
        if path.name == "install.json":
            continue
        installed = copy / path.relative_to(source)
        if not installed.exists() or installed.read_bytes() != path.read_bytes():
            pytest.fail(f"{installed} is missing or old; use `make test`, which installs it.")


def open_lab(browser, hub, user, path, script=""):
    """The page, whose `errors` gathers what is thrown or logged as an error."""
    require_installed_frontend()
    page = log_in(browser, hub, user, viewport={"width": 1100, "height": 620})
    page.errors = []
    page.on("pageerror", lambda error: page.errors.append(error.stack))
    page.on("console", lambda m: m.type == "error" and page.errors.append(f"{m.text} {m.location['url']}"))
    page.add_init_script(script)
    page.goto(f"{hub.url}/user/{user}/{path}")
    expect(page.get_by_role("button", name="Change GPU")).to_be_visible(timeout=LAB_LOADS)
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    return page


def screenshot(page, name):
    """For the docs, if SCREENSHOTS names a folder."""
    if folder := os.environ.get("SCREENSHOTS"):
        no_toasts = ".Toastify { display: none; }"  # JupyterLab's question about its news
        page.screenshot(path=Path(folder, f"{name}.png"), style=no_toasts)
