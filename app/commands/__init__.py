"""The commands, written once for all tasks and for notebooks."""

from hornwork.commands.architecture_search import search
from hornwork.commands.loading import load
from hornwork.commands.new_run import train
from hornwork.commands.on_run import evaluate, export, predict, stream_predictions

__all__ = ["evaluate", "export", "load", "predict", "search", "stream_predictions", "train"]
