"""The flags of each command, apart from those of the task and the runtime."""

from dataclasses import dataclass

from hornwork.core.run_directory import FORMATS
from hornwork.flags.fields import Flags, flag


@dataclass(frozen=True, kw_only=True)
class TaskOptions(Flags):
    task: str = flag(
        "", "The task to train: a name from `hornwork tasks`, or your own package.module:Class."
    )
    preset: str = flag("", "A named set of flags from `hornwork tasks`. Your flags override it.")


@dataclass(frozen=True, kw_only=True)
class CheckOptions(TaskOptions):
    output: str = flag("", "The HTML page of examples to write. Empty means a new check.html.")
    overwrite: bool = flag(False, "Replace --output if it exists.")


@dataclass(frozen=True, kw_only=True)
class TrainOptions(TaskOptions):
    run_dir: str = flag("", "Where to write the run. Empty means a new folder under runs/.")
    overwrite: bool = flag(False, "Replace the run that is in --run_dir.")
    resume: bool = flag(False, "Resume from the run's latest checkpoint, or start if it has none.")
    json: bool = flag(False, "Print the metrics as one JSON object.")


@dataclass(frozen=True, kw_only=True)
class OnRunOptions(Flags):
    run_dir: str = flag("", "The run directory that `hornwork train` wrote.")
    task: str = flag(
        "", "The run's custom task, as package.module:Class. It is imported only if named here."
    )


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(OnRunOptions):
    data: str = flag("", "The data to evaluate on. Empty means the run's validation set.")
    output: str = flag(
        "",
        "A CSV file to list every example in, with its label and prediction, highest loss first.",
    )
    overwrite: bool = flag(False, "Replace --output if it exists.")
    json: bool = flag(False, "Print the metrics as one JSON object.")


@dataclass(frozen=True, kw_only=True)
class PredictOptions(OnRunOptions):
    output: str = flag(
        "",
        "The output folder, for tasks that write masks or images (empty means a new predictions "
        "folder). For other tasks, a .csv file of the inputs and their predictions, or else a "
        "JSON Lines file (empty means standard output).",
    )
    overwrite: bool = flag(False, "Replace --output if it exists.")


@dataclass(frozen=True, kw_only=True)
class ServeOptions(OnRunOptions):
    host: str = flag(
        "127.0.0.1", "The address to listen at. Any but this machine's own needs a token."
    )
    port: int = flag(8000, "The port to listen at. 0 takes a free one.", at_least=0, at_most=65535)
    token: str = flag(
        "",
        "The bearer token that clients must send. Empty reads the variable HORNWORK_TOKEN, which "
        "other users of the machine cannot see.",
    )


@dataclass(frozen=True, kw_only=True)
class EnrolOptions(OnRunOptions):
    gallery: str = flag("", "The gallery file of embeddings. It is created if missing.")
    identity: str = flag(
        "", "The identity in all input images. Empty means that each identity has a folder."
    )
    remove: str = flag("", "Remove this identity and all its images before adding the inputs.")
    json: bool = flag(False, "Print the counts as one JSON object.")


@dataclass(frozen=True, kw_only=True)
class ExportOptions(OnRunOptions):
    format: str = flag("saved_model", "The format of the exported model.", choices=tuple(FORMATS))


@dataclass(frozen=True, kw_only=True)
class SearchOptions(Flags):
    task: str = flag("classify", "The task that each trial trains.", choices=("classify",))
    preset: str = flag("", "A named set of flags from `hornwork tasks`. Your flags override it.")
    run_dir: str = flag("", "The search's directory. Reuse it to continue, or to add a worker.")
    json: bool = flag(False, "Print the best network's metrics as one JSON object.")
