"""The commands, written once for all tasks and for notebooks."""

from hornwork.commands.architecture_search import search
from hornwork.commands.exporting import export
from hornwork.commands.new_run import train
from hornwork.commands.on_run import evaluate, predict, stream_predictions
from hornwork.loading import load

__all__ = ["evaluate", "export", "load", "predict", "search", "stream_predictions", "train"]
