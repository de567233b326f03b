"""NVIDIA cards that the machine has and the backend does not see."""

import os
import subprocess
from pathlib import Path

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_INSTALL = {
    "tensorflow": "Install its CUDA libraries: pip install '.[tensorflow-cuda]'",
    "jax": "Install its CUDA libraries: pip install '.[jax-cuda]'",
    "torch": "Install a CUDA build of torch that suits the driver, as pytorch.org lists them.",
}


def unused_card_warning(backend: str) -> str | None:
    """Return the cause and remedy if the backend found no GPU on a machine that has one."""
    if cards := _cards_with_a_driver():
        problem = f"This machine has an {cards[0]}, but {backend} cannot use it."
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
            return f"{problem} CUDA_VISIBLE_DEVICES={visible!r} hides it."
        if backend == "jax" and os.environ.get("JAX_PLATFORMS") == "cpu":
            return f"{problem} JAX_PLATFORMS=cpu hides it."
        return f"{problem} {_INSTALL[backend]}"
    if any(map(_is_nvidia_card, _PCI_DEVICES.glob("*"))):
        return (
            "This machine has an NVIDIA card, but nvidia-smi finds none. Install NVIDIA's "
            "driver, or start the container with its GPUs, as by `docker run --gpus all`."
        )
    return None


def _cards_with_a_driver() -> list[str]:
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        names = subprocess.check_output(query, text=True, stderr=subprocess.DEVNULL, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return []
    return [f"NVIDIA {name.removeprefix('NVIDIA ')}" for name in names.splitlines() if name]


def _is_nvidia_card(device: Path) -> bool:
    try:
        vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
    except OSError:
        return False
    return vendor.startswith(_NVIDIA) and kind.startswith(_DISPLAY_CLASS)
