"""The devices and processes that a model is distributed over, with a module for each backend."""

import importlib

import keras

from hornwork.core import frameworks
from hornwork.training.devices.base import ACTIVE, Devices
from hornwork.training.runtime import Runtime


def _class() -> type[Devices]:
    frameworks.leave_gpus_to_the_backend()
    return importlib.import_module(f"{__name__}.on_{keras.backend.backend()}").BackendDevices


def connect(runtime: Runtime) -> Devices:
    """Set up and return the devices for `runtime`. Call this before anything is computed."""
    connected = _class().connect(runtime)
    connected.runtime = runtime
    return connected


def current() -> Devices:
    """Return the devices of the enclosing scope, or else the backend's default device."""
    return ACTIVE.get() or _class()()
