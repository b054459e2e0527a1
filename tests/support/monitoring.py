"""The chart's alerts and dashboard, as the tests need them."""

import json
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]
FILES = ROOT / "charts" / "gpuspawner" / "files"
RULES = yaml.safe_load((FILES / "alerts.yaml").read_text())
ALERTS = {rule["alert"]: rule for rule in RULES["groups"][0]["rules"]}
DASHBOARD = json.loads((FILES / "dashboard.json").read_text())


def queries(namespace):
    """By panel title and legend, as Grafana would send them."""
    return {
        (panel["title"], target["legendFormat"]): target["expr"].replace("$namespace", namespace)
        for panel in DASHBOARD["panels"]
        for target in panel["targets"]
    }
