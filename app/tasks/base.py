"""The `Task` base class and the types that its methods return."""

import abc
import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, TypeAlias, TypeVar

from hornwork.core.errors import UserError
from hornwork.core.paths import absolute
from hornwork.flags.fields import RESUME, flag, paths_of
from hornwork.training.recipe import Recipe

if TYPE_CHECKING:
    import keras
    import numpy as np
    from PIL import Image

    from hornwork.core.outputs import Outputs
    from hornwork.report.sections import Section
    from hornwork.training.batching.samplers import BatchSampler
    from hornwork.training.headline import Headline

# `call(layer, batch, method=None)` returns `layer(batch)`, or `method(layer, batch)` if given.
# The call runs inside the graph during export, and on the devices otherwise.
Call: TypeAlias = Callable[..., Any]

WHOLE = slice(None)  # The `part` that selects the whole batch.


class Endpoint(NamedTuple):
    """A function of the SavedModel: `function(call, *request)`, in TensorFlow operations."""

    signature: Sequence[Any]  # A tf.TensorSpec for each argument.
    function: Callable[..., Any]
    probes: Sequence[tuple] = ()  # Requests of different sizes, to check the export with.
    steady: Any = ...  # Index of the outputs to check, if rounding can make the others jump.
    rounding: float = 0  # Extra tolerance for outputs that are rounded to integers.
    is_compared: bool = True  # If false, only run the probes: rounding can change every output.
    resources: Sequence[Any] = ()  # Layers whose lookup tables `function` uses.
    builds_on: str = ""  # An earlier endpoint, which `function` gets in place of `call`.


class ExportSpec(NamedTuple):
    """The ONNX and LiteRT graph: `function(call, pixels)`, for float images of one size."""

    size: tuple[int, int]
    output: str  # The output's name in the exported file.
    function: Callable[[Call, Any], Any]


class Uploads(NamedTuple):
    noun: str
    size_of: Callable[[Path], int]  # A file's pixels or samples, by its header.
    most: int = 50_000_000  # Of those, over all files of a request.


class Service(NamedTuple):
    """What a request to `hornwork serve` may hold. `predict` must give one record for each input.

    Attributes:
        example: an input to warm up with: a file's bytes, a text, or a row as a dict.
        files: the kind of file that may be uploaded. `predict` gets the paths of the copies.
        text: what a text is, such as "a prompt". `predict` must never open such an input as a file.
        columns: the keys of a row.
        rows: how `predict` gets rows: as "texts" in the order of `columns`, as a JSON file that
            is a "table" with a record for each row, or as one of "events" with fewer records.
        is_batched: whether the inputs of several requests may share a call of `predict`.
        max_inputs: a limit for one request, for inputs that are costly.
        predict: takes the inputs and the `Outputs`, in place of the task's `predict`. It can keep
            what the task's would prepare again for each call.
    """

    example: bytes | str | Mapping[str, Any] | None
    files: Uploads | None = None
    text: str = ""
    columns: Sequence[str] = ()
    rows: Literal["texts", "table", "events"] = "table"
    is_batched: bool = True
    max_inputs: int = 0
    predict: Callable[[Sequence[str], "Outputs"], Iterable[dict[str, Any]]] | None = None


class TrainingSetup(NamedTuple):
    """A task's changes to the default training. Every field is optional.

    Attributes:
        sampler: chooses which examples share a batch. By default each epoch is a shuffle.
        lr_multipliers: pairs of a layer and its learning rate multiplier. 0 freezes a layer.
        initialize: takes the seed, and sets weights or buffers before the first step of a new run.
        training_model: takes the batch size, and returns a wrapper of the model for `fit` to train.
            The wrapper is in the checkpoints, but not in the stored model.
        epoch_picture: returns a picture to save after each epoch.
    """

    sampler: "BatchSampler | None" = None
    lr_multipliers: Sequence[tuple["keras.Layer", float]] = ()
    initialize: Callable[[int], None] | None = None
    training_model: Callable[[int], "keras.Model"] | None = None
    epoch_picture: Callable[[], "Image.Image"] | None = None


class Evaluation(dict[str, float]):
    """Validation metrics by name, with other results of the same predictions.

    Args:
        metrics: the values by name. Rates such as accuracy are fractions from 0 to 1.
        report_sections: returns the sections of report.html. Called for the final model only.
        metadata: values to add to the run's metadata, such as a threshold for `predict`.
        headline: the main metric's name, with its confidence interval and a trivial baseline.
        by_example: returns a row for each example, for `evaluate --output`. A row maps column
            names to cells, and has `input`, `label`, `prediction` and `loss` where they apply.
    """

    def __init__(
        self,
        metrics: Mapping[str, float],
        report_sections: Callable[[], list["Section"]] = list,
        metadata: Mapping[str, Any] | None = None,
        headline: "Headline | None" = None,
        by_example: Callable[[], Iterable[Mapping[str, Any]]] | None = None,
    ) -> None:
        super().__init__(metrics)
        self.report_sections, self.metadata = report_sections, metadata or {}
        self.headline, self.by_example = headline, by_example

    @classmethod
    def of(cls, scores: Mapping[str, float]) -> Self:
        return scores if isinstance(scores, cls) else cls(scores)

    def with_headline(self) -> dict[str, float]:
        """Return the metrics, with the headline's interval and baseline right after its value."""
        metrics = {}
        for name, value in self.items():
            metrics[name] = value
            if self.headline and name == self.headline.name:
                metrics |= self.headline.metrics()
        return metrics


class Record(dict[str, Any]):
    """A record of `predict` for a table's row. A CSV output starts with the row's own `cells`."""

    def __init__(self, values: Mapping[str, Any], cells: Sequence[tuple[str, str]]) -> None:
        super().__init__(values)
        self.cells = cells


class Defaults(NamedTuple):
    """Flag values that suit the data. They replace only the flags that the user has not given.

    Attributes:
        flags: the values that are needed to read the data, such as the network.
        by_size: takes the training examples, and returns further values, such as `epochs`.
    """

    flags: Mapping[str, Any] = {}
    by_size: Callable[[Any], Mapping[str, Any]] = lambda examples: {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task(Recipe, abc.ABC):
    """A kind of training. Its fields are its flags, and it holds no other state.

    Its examples may be of any type that has a length. `metadata` is the dict that `read_training`
    returns, with what the task has learned of its data, such as class names. A run stores it in
    run.json, so it must be JSON.

    Attributes:
        head: the name prefix of the output layers. `--init_from` does not load those layers
            unless the two runs agree in `head_metadata`.
        head_metadata: the keys of the metadata that the output layers depend on.
        writes_files: whether `predict` writes pictures or other files beside its records.
    """

    data: str = flag(
        "",
        "The training data. `hornwork tasks` lists each task's data format.",
        also_for=RESUME,
        is_path=True,
    )
    init_from: str = flag(
        "",
        "A finished run to load the initial weights from. If the classes differ, the head is new.",
        also_for=RESUME,
        is_path=True,
    )
    repeats: int = flag(
        1, "Passes over the data per epoch. More passes validate less often.", at_least=1
    )

    head: ClassVar[str] = ""
    head_metadata: ClassVar[tuple[str, ...]] = (
        "class_names",
        "hierarchy",
        "keypoint_names",
        "style",
    )
    writes_files: ClassVar[bool] = False

    def __new__(cls, *_: Any, **values: Any) -> Self:
        task = super().__new__(cls)
        vars(task)["_given"] = frozenset(values)
        return task

    def defaults(self, given: Collection[str]) -> Defaults:
        """Return flag values that suit the data. `given` names the flags that the user has set."""
        return Defaults()

    @abc.abstractmethod
    def read_training(self, seed: int) -> tuple[Sized, Sized, Mapping[str, Any]]:
        """Read and check the data. Return the training and validation examples, and the metadata.

        A resumed run must get the same metadata again. If rereading could change it, add a
        last argument `stored=None`, which receives the run's stored metadata.
        """

    @abc.abstractmethod
    def read_validation(self, data: str, metadata: Any) -> Sized:
        """Read the examples in `data`. If `data` is empty, read the run's validation examples."""

    def preview(self, training: Any, validation: Any, metadata: Any) -> list["Section"]:
        """Return sections that show examples with their labels, for `hornwork check`."""
        return []

    @abc.abstractmethod
    def build_model(self, metadata: Any) -> "keras.Model":
        """Return a new model whose weights are built."""

    def objective(self, metadata: Any) -> dict[str, Any]:
        """Return the arguments of `compile` other than the optimizer, such as `loss`."""
        return {}

    def training_setup(self, model: "keras.Model", examples: Any, metadata: Any) -> TrainingSetup:
        """Return how this model's training differs from a plain `fit` on shuffled examples."""
        return TrainingSetup()

    @abc.abstractmethod
    def training_batch(
        self, examples: Any, indices: "np.ndarray", rng: "np.random.Generator", metadata: Any
    ) -> tuple:
        """Return the arrays (x, y) of the examples at `indices`. Draw all randomness from `rng`.

        If examples are costly to read, add a last argument `part=slice(None)`. Then make the random
        draws for the whole batch, but return only the rows in `part`. Each process then reads only
        its share, on all cores.
        """

    @abc.abstractmethod
    def score(self, model: "keras.Model", examples: Any, metadata: Any) -> dict[str, float]:
        """Return the validation metrics, as a dict or as an `Evaluation` with report sections."""

    @abc.abstractmethod
    def predict(
        self, model: "keras.Model", inputs: Sequence[str], metadata: Any, files: "Outputs"
    ) -> Iterator[dict[str, Any]]:
        """Yield one record for each input. A record must be JSON."""

    def service(self, model: "keras.Model", metadata: Any) -> Service:
        """Return what a request to `hornwork serve` may hold."""
        raise UserError(
            f"{type(self).__name__} does not say which inputs are safe to serve. Give it a method "
            "`service`."
        )

    @abc.abstractmethod
    def serving(self, model: "keras.Model", metadata: Any) -> dict[str, Endpoint]:
        """Return the SavedModel's functions by name. The first must be named `serve`."""

    def export_spec(self, model: "keras.Model", metadata: Any) -> ExportSpec | None:
        """Return the network to export to ONNX and LiteRT, or None if the task has none."""
        return None


T = TypeVar("T", bound=Task)


def given_flags(task: Task) -> frozenset[str]:
    """Return the names of the flags that the task's constructor got."""
    return vars(task)["_given"]


def resolve(task: T, resumed: Task | None = None) -> T:
    """Return the task with absolute paths, and with the data-dependent flags filled in.

    When a run is resumed, those flags keep their values from the `resumed` task.
    """
    if not task.data:
        raise UserError("--data is required. `hornwork tasks` says what each task reads.")
    paths: dict[str, Any] = {name: absolute(x) for name, x in paths_of(task).items()}
    task = dataclasses.replace(task, **paths)
    for field in dataclasses.fields(task):
        if (find := field.metadata.get("found_by")) and not getattr(task, field.name):
            value: Any = getattr(resumed, field.name, field.default) if resumed else find(task)
            task = dataclasses.replace(task, **{field.name: value})
    return task
