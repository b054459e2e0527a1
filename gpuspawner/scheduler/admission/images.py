"""Which CUDA images run on which GPUs."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

from ...model.devices.gpu_types import GpuType, vendor
from ...model.devices.labels import Offer
from ...model.devices.models import Version, known_model
from ...model.policy.schema import Image
from ...model.reasons import Reason
from .profiles import image_title

# Within a major version, a newer toolkit runs on an older driver.
_LOWEST_DRIVER = {10: 410, 11: 450, 12: 525, 13: 580}
_LOWEST_COMPUTE: dict[int, Version] = {11: (3, 5), 12: (5, 0), 13: (7, 5)}
# From each compute capability up to the next, the first CUDA that can compile for it.
_FIRST_CUDA: tuple[tuple[Version, Version], ...] = (
    ((12, 1), (12, 9)),
    ((12,), (12, 8)),
    ((10, 3), (12, 9)),
    ((10,), (12, 8)),
    ((9,), (11, 8)),
    ((8,), (11,)),
)

_STOCK_IMAGES = ("jupyterhub/k8s-singleuser-sample", "quay.io/jupyterhub/singleuser:latest")
_PYTORCH = "quay.io/jupyter/pytorch-notebook"
_BUILT = re.compile(r"/gpuspawner-(pytorch-\w+|tensorflow)[:@]")  # by images/build.py
# By JupyterHub's major version. Not every release gets a tag, and `latest` follows the newest major.
_CURRENT_TAGS = {"5": "hub-5.5.0"}


def cannot_run(image: Image | None, offer: Offer) -> Reason | None:
    """Why the image cannot use this GPU. What a node does not say is not held against it."""
    if image is None or not (image.cuda or image.min_compute_capability):
        return None
    name, gpu, cuda = image_title(image), offer.type.name, image.cuda or (0,)
    if (maker := vendor(offer.type.resource)) != "NVIDIA":
        return Reason("image_needs_nvidia", image=name, vendor=maker)
    driver = _LOWEST_DRIVER.get(min(cuda[0], max(_LOWEST_DRIVER)), 0)
    if offer.driver and offer.driver[0] < driver:
        return Reason("image_needs_driver", image=name, cuda=cuda, needs=driver, gpu=gpu, has=offer.driver)
    if offer.compute is None:
        return None
    lowest = max(image.min_compute_capability or (), _LOWEST_COMPUTE.get(min(cuda[0], 13), ()))
    if offer.compute < lowest:
        return Reason("image_needs_compute", image=name, needs=lowest, gpu=gpu, has=offer.compute)
    if image.name.startswith(_PYTORCH) and offer.type.is_model("T4G"):
        return Reason("image_needs_arm_compute", image=name, gpu=gpu, has=offer.compute)
    first = next((version for compute, version in _FIRST_CUDA if offer.compute >= compute), ())
    if image.cuda and cuda < first[: len(cuda)]:
        return Reason("image_needs_newer_cuda", image=name, cuda=cuda, gpu=gpu, needs=first)
    return None


def presumed_image(images: Sequence[Image], gpu: GpuType) -> Image | None:
    """The first image that suits the model, or else the first, when no node can be seen."""
    model = known_model(gpu.model)
    offer = Offer(gpu, 1, (), model.compute if model else None)
    return next((image for image in images if not cannot_run(image, offer)), next(iter(images), None))


def is_stock_image(name: str) -> bool:
    """Whether it is a default of KubeSpawner or zero-to-jupyterhub, which have no CUDA."""
    return any(stock in name for stock in _STOCK_IMAGES)


def is_default_image(name: str) -> bool:
    """Whether it is a stock image, one of `public_images`, or one of the project's own."""
    public = (image.name for version in (*_CURRENT_TAGS, "") for image in public_images(version))
    return is_stock_image(name) or name in public or bool(_BUILT.search(name))


def public_images(hub_version: str) -> tuple[Image, ...]:
    """Jupyter's CUDA images for this hub, in order of preference."""
    current = _CURRENT_TAGS.get(hub_version.partition(".")[0], "latest")
    rows = (
        (f"cuda12-{current}", "12.8", "7.5"),  # first, since a node may not say that its driver is before 580
        (f"cuda13-{current}", "13.0", "7.5"),
        ("cuda12-hub-5.2.1", "12.4", "5.0"),  # the last whose PyTorch supports V100 and P100
        ("cuda11-hub-5.4.3", "11.8", "3.7"),  # the last for drivers before 525
    )
    return tuple(_public_image(*row) for row in rows)


@lru_cache(maxsize=16)
def public_images_before(own: str, hub_version: str) -> tuple[Image, ...]:
    """The hub's own image comes last, for a GPU that none of them suits."""
    return (*public_images(hub_version), Image.model_construct(name=own))


@cache
def _public_image(tag: str, cuda: str, compute: str) -> Image:
    return Image.model_validate(
        {"name": f"{_PYTORCH}:{tag}", "cuda": cuda, "min_compute_capability": compute}
    )
