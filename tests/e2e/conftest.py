import os
import secrets

import pytest

from tests.e2e.exporter import Exporter
from tests.e2e.harness.daemons import KUBECONFIG
from tests.e2e.harness.images import Images
from tests.e2e.harness.namespace import Namespace
from tests.support import waiting

waiting.PATIENCE = 90  # a real kubelet gives a pod 30 seconds to stop

pytest.register_assert_rewrite("tests.e2e.kept_work", "tests.e2e.main_job")


@pytest.fixture(scope="session", autouse=True)
def _inside_the_harness():
    # Anywhere else, kubectl would act on whichever cluster the developer last used.
    if os.environ.get("KUBECONFIG") != str(KUBECONFIG):
        pytest.exit("These tests need their own cluster; run them with `make e2e`.", returncode=4)


@pytest.fixture(scope="session")
def images():
    return Images()


@pytest.fixture(scope="session")
def exporter():
    exporter = Exporter()
    yield exporter
    exporter.space.delete()


@pytest.fixture(scope="module")
def namespace():
    """A fresh namespace for each test file."""
    namespace = Namespace(f"e2e-{secrets.token_hex(3)}")
    namespace.create()
    yield namespace
    namespace.delete()


@pytest.fixture(scope="module")
def kubectl(namespace):
    return namespace.kubectl


@pytest.fixture(scope="module")
def helm(namespace):
    return namespace.helm
