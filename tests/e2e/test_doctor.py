"""`doctor --smoke` on a real kubelet, whose GPUs have no driver."""

import json
import subprocess
import sys


def test_smoke_runs_gpu_check_in_a_real_pod_and_removes_it(namespace, images, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text(
        json.dumps({"profiles": [{"slug": "any", "gpu": {}, "images": [{"name": images.notebook}]}]})
    )
    options = ["--smoke", "--json", "--namespace", namespace.name, "--policy", policy]
    done = subprocess.run(
        [sys.executable, "-m", "gpuspawner", "doctor", *options], capture_output=True, text=True
    )

    assert done.returncode == 1, done.stderr
    (finding,) = [f for f in json.loads(done.stdout)["findings"] if f["check"] == "smoke"]
    assert "gpu-check failed on" in finding["message"]
    assert "runtime class" in finding["message"]
    assert namespace.get("pods")["items"] == []
