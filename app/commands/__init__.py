"""The commands, shared by all tasks, the command line and the Python API."""

from hornwork.commands.checking import check
from hornwork.commands.identities import enrol, verify
from hornwork.commands.new_run import train
from hornwork.commands.on_run import evaluate, predict, stream_predictions
from hornwork.exporting.checked import export
from hornwork.searching.study import search
from hornwork.training.loading import load

__all__ = [
    "check",
    "enrol",
    "evaluate",
    "export",
    "load",
    "predict",
    "search",
    "stream_predictions",
    "train",
    "verify",
]
