"""The cluster behaves as the other tests assume."""

import socket

from tests.e2e.harness import wait_for


def test_two_pods_get_different_gpus_and_a_third_waits_for_one(namespace, images):
    def device(pod):
        return namespace.shell(pod, "echo $NVIDIA_VISIBLE_DEVICES")

    for pod in ("first", "second"):
        namespace.create_pod(pod, images.notebook, gpus=1)
    namespace.wait_ready("first", "second")
    assert {device("first"), device("second")} == {"GPU-0", "GPU-1"}

    namespace.create_pod("third", images.notebook, gpus=1)
    conditions = wait_for("the scheduler", lambda: namespace.get("pod", "third")["status"].get("conditions"))
    assert "Insufficient nvidia.com/gpu" in conditions[0]["message"]

    freed = device("first")
    namespace.kubectl("delete", "pod", "first")
    namespace.wait_ready("third")
    assert device("third") == freed


def test_a_pod_reaches_the_proxy_by_the_name_of_its_service(namespace, images):
    namespace.kubectl("run", "proxy", f"--image={images.proxy}", "--port=8000")
    namespace.kubectl("expose", "pod", "proxy")
    namespace.create_pod("client", images.hub)
    namespace.wait_ready("proxy", "client")

    fetch = "import requests; print(requests.get('http://proxy:8000/_chp_healthz', timeout=2).text)"
    assert "OK" in wait_for("the proxy", lambda: namespace.shell("client", f'python3 -c "{fetch}"'))


def test_no_network_device_leads_out_of_the_cluster():
    assert {name for _, name in socket.if_nameindex() if name.startswith(("en", "eth", "wl"))} == set()
