"""GPU model names: how they are matched, and what is known of a model that its node does not say."""

import re
from dataclasses import dataclass
from functools import lru_cache

Version = tuple[int, ...]

_BRANDS = {"NVIDIA", "TESLA", "GEFORCE", "AMD", "INSTINCT", "INTEL", "GPU"}


@dataclass(frozen=True)
class Model:
    """What is known of a GPU model without asking its node."""

    name: str
    compute: Version | None
    sizes_gb: tuple[int, ...]
    variants: tuple[str, ...] = ()  # what follows the name in feature discovery's product label
    mig_slices: int = 7


_MODELS = (
    Model("K80", (3, 7), (12,)),
    Model("P4", (6, 1), (8,)),
    Model("P40", (6, 1), (24,)),
    Model("P100", (6, 0), (12, 16), ("PCIE-12GB", "PCIE-16GB", "SXM2-16GB")),
    Model("V100", (7, 0), (16, 32), ("PCIE-16GB", "PCIE-32GB", "SXM2-16GB", "SXM2-32GB", "SXM3-32GB")),
    Model("T4", (7, 5), (16,)),
    Model("T4G", (7, 5), (16,)),
    Model("A10", (8, 6), (24,)),
    Model("A10G", (8, 6), (24,)),
    Model("A30", (8, 0), (24,), mig_slices=4),
    Model("A40", (8, 6), (48,)),
    Model("A100", (8, 0), (40, 80), ("SXM4-40GB", "SXM4-80GB", "PCIE-40GB", "80GB-PCIe")),
    Model("L4", (8, 9), (24,)),
    Model("L40", (8, 9), (48,)),
    Model("L40S", (8, 9), (48,)),
    Model("H100", (9, 0), (80, 94), ("80GB-HBM3", "PCIe", "NVL")),
    Model("H200", (9, 0), (141,), ("NVL",)),
    Model("GH200", (9, 0), (96, 141), ("480GB", "144G-HBM3e")),
    Model("B200", (10, 0), (180,)),
    Model("GB200", (10, 0), ()),
    Model("B300", (10, 3), ()),
    Model("GB300", (10, 3), ()),
    Model("GB10", (12, 1), ()),
    Model("RTX PRO 6000", (12, 0), (96,), ("Blackwell-Server-Edition",), mig_slices=4),
    Model("MI300X", None, (192,)),
)

# Where a cloud labels only the machine, the machine's name gives the card.
_MACHINES = (
    (r"g4dn\..+", "T4"),
    (r"g5g\..+", "T4G"),
    (r"g5\..+", "A10G"),
    (r"gr?6\..+", "L4"),
    (r"g6e\..+", "L40S"),
    (r"g7\..+", "RTX-PRO-4500"),
    (r"g7e\..+", "RTX-PRO-6000"),
    (r"p3\..+", "V100-16GB"),
    (r"p3dn\..+", "V100-32GB"),
    (r"p4d\..+", "A100-40GB"),
    (r"p4de\..+", "A100-80GB"),
    (r"p5\..+", "H100-80GB"),
    (r"p5en?\..+", "H200"),
    (r"p6-b200\..+", "B200"),
    (r"p6-b300\..+", "B300"),
    (r"standard_nc\d+r?s_v3", "V100-16GB"),
    (r"standard_nc\w+_t4_v3", "T4"),
    (r"standard_n[cd]\w+_a100_v4", "A100-80GB"),
    (r"standard_nd96asr_v4", "A100-40GB"),
    (r"standard_nc\w+_h100_v5", "H100-94GB"),
    (r"standard_nd\w+_h100_v5", "H100-80GB"),
    (r"standard_nd\w+_mi300x_v5", "MI300X"),
)


def _words(name: str) -> list[str]:
    return [word for word in re.findall(r"[A-Z0-9]+", name.upper()) if word not in _BRANDS]


@lru_cache(maxsize=4096)
def is_model(wanted: str, label: str | None, memory_gb: int | None = None) -> bool:
    """Whether `wanted` names the card. Only whole words count, so A10 is never an A100."""
    if label is None:
        return False
    words = _words(label) + ([f"{memory_gb}GB"] if memory_gb else [])
    asked = _words(re.sub(r"(?i)(?<=\d) ?gi?b?\b", "GB", wanted) if " " in wanted.strip() else wanted)
    return _spelled_by(_words(wanted), words) or _spelled_by(asked, words)


def detail(name: str) -> int:
    """How much a name says of a card. Its brand and its punctuation say nothing."""
    return len("".join(_words(name)))


def _spelled_by(asked: list[str], words: list[str]) -> bool:
    if not asked:
        return False
    # People join and split words freely ("rtx4090", "A 100"), and so run brands into them.
    rests = {re.sub(f"^({'|'.join(_BRANDS)})+", "", "".join(asked))} - {""}
    for word in words:
        rests |= {rest.removeprefix(word) for rest in rests}
    return "" in rests or set(asked) <= set(words)


@lru_cache(maxsize=4096)
def known_model(label: str | None) -> Model | None:
    return next((model for model in _MODELS if is_model(model.name, label)), None)


def short_name(label: str) -> str:
    model = known_model(label)
    return model.name if model else " ".join(_words(label)) or label


def nominal_gb(label: str | None) -> int | None:
    """A card's memory, if its name alone settles it."""
    model = known_model(label)
    if model is None or label is None:
        return None
    sizes = [size for size in model.sizes_gb if f"{size}GB" in _words(label)] or model.sizes_gb
    if label == "nvidia-tesla-a100":  # GKE calls the larger one nvidia-a100-80gb
        return 40
    return sizes[0] if len(sizes) == 1 else None


def model_of_machine(instance_type: str) -> str | None:
    return next((name for pattern, name in _MACHINES if re.fullmatch(pattern, instance_type.lower())), None)


def likely_labels(wanted: str) -> list[str]:
    """Label values that would name this model, for a hub that may not look at its nodes."""
    spelled = "-".join(re.findall(r"[A-Za-z0-9]+", wanted))
    model = known_model(wanted) or next((m for m in _MODELS if is_model(wanted, m.name)), None)
    base = model.name.replace(" ", "-") if model else "-".join(_words(wanted))
    endings = (*model.variants, *(f"{size}GB" for size in model.sizes_gb)) if model else ()
    names = [base, *(f"{base}-{ending}" for ending in endings)]
    labels = [brand + name for name in names for brand in ("", "NVIDIA-", "Tesla-", "NVIDIA-GeForce-")]
    labels += [f"{brand}{name.lower()}" for name in names for brand in ("", "nvidia-", "nvidia-tesla-")]
    return sorted({spelled, *(label for label in labels if is_model(wanted, label, nominal_gb(label)))})


def parse_version(text: object) -> Version | None:
    match = re.fullmatch(r"\d{1,6}(\.\d{1,6}){0,3}", str(text).strip())
    return tuple(int(part) for part in match[0].split(".")) if match else None


def version_text(version: Version) -> str:
    return ".".join(map(str, version))
