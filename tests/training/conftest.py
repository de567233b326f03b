"""Logical devices can be set up only before anything is computed, so this folder runs alone."""

from hornwork.training import Runtime
from tests.support import BACKEND

if BACKEND != "torch":
    Runtime(devices=4).connect()
