"""The devices and processes that a model is spread over, once for each backend."""

import importlib

import keras

from hornwork.core import frameworks
from hornwork.training.devices.base import ACTIVE, Devices
from hornwork.training.runtime import Runtime


def _class() -> type[Devices]:
    frameworks.leave_gpus_to_the_backend()
    return importlib.import_module(f"{__name__}.on_{keras.backend.backend()}").BackendDevices


def connect(runtime: Runtime) -> Devices:
    """The devices that `runtime` asks for. Call this before anything is computed."""
    connected = _class().connect(runtime)
    connected.runtime = runtime
    return connected


def current() -> Devices:
    """Those of the enclosing scope, or else the backend's default device."""
    return ACTIVE.get() or _class()()
