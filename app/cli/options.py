"""Each command's own flags, beside those of the task and the runtime."""

from dataclasses import dataclass

from hornwork.core.run_directory import FORMATS
from hornwork.flags.fields import Flags, flag


@dataclass(frozen=True, kw_only=True)
class TrainOptions(Flags):
    task: str = flag(
        "", "What to learn; `hornwork tasks` lists the choices. Or package.module:Class."
    )
    preset: str = flag("", "A named set of flags, which those you give override.")
    run_dir: str = flag("", "Where to write the run. By default, a new folder under runs/.")
    overwrite: bool = flag(False, "Replace the run that is in --run_dir.")
    resume: bool = flag(False, "Go on from the run's latest checkpoint, or start if it has none.")
    json: bool = flag(False, "Print the metrics as one JSON object.")


@dataclass(frozen=True, kw_only=True)
class OnRunOptions(Flags):
    run_dir: str = flag("", "The run, as `hornwork train` wrote it.")
    task: str = flag("", "The run's task, if that is your own. It is imported only if named here.")


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(OnRunOptions):
    data: str = flag("", "What to score. By default, the run's own validation examples.")
    json: bool = flag(False, "Print the metrics as one JSON object.")


@dataclass(frozen=True, kw_only=True)
class PredictOptions(OnRunOptions):
    output: str = flag(
        "",
        "The folder for masks and pictures, if the task gives any; or else a file for its lines.",
    )
    overwrite: bool = flag(False, "Replace --output if it exists.")


@dataclass(frozen=True, kw_only=True)
class EnrolOptions(OnRunOptions):
    gallery: str = flag("", "The file that keeps the embeddings. It is made if there is none.")
    identity: str = flag("", "Whose images the inputs are, if they are no folders of identities.")
    remove: str = flag("", "An identity to take out first, with all its images.")
    json: bool = flag(False, "Print the counts as one JSON object.")


@dataclass(frozen=True, kw_only=True)
class ExportOptions(OnRunOptions):
    format: str = flag("saved_model", "The kind of model to write.", choices=tuple(FORMATS))


@dataclass(frozen=True, kw_only=True)
class SearchOptions(Flags):
    task: str = flag("classify", "What the networks learn.", choices=("classify",))
    preset: str = flag("", "A named set of flags, which those you give override.")
    run_dir: str = flag("", "Where the search is kept. Give it again to go on, or to add a worker.")
    json: bool = flag(False, "Print the best network's figures as one JSON object.")
