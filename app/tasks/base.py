"""What the runner asks of a task."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias, TypeVar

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

# `call(layer, batch, method=None)` gives `layer(batch)`, or else `method(layer, batch)`. It runs
# inside the graph for an export, and otherwise on the devices.
Call: TypeAlias = Callable[..., Any]

WHOLE = slice(None)  # The `part` of a batch that is all of it.


class Endpoint(NamedTuple):
    """A function of the SavedModel: `function(call, *request)`, in TensorFlow operations."""

    signature: Sequence[Any]  # A tf.TensorSpec for each argument.
    function: Callable[..., Any]
    probes: Sequence[tuple] = ()  # Requests of different sizes, to check the export with.
    steady: Any = ...  # Indexes what is checked, if rounding can make the rest jump.
    rounding: float = 0  # The difference that rounding to whole numbers may make.
    is_compared: bool = True  # Or else only run, since rounding can change all of its outputs.
    resources: Sequence[Any] = ()  # Layers whose lookup tables it uses.
    builds_on: str = ""  # An earlier endpoint, which `function` gets in place of `call`.


class ExportSpec(NamedTuple):
    """What ONNX and LiteRT get: `function(call, pixels)`, for float images of one size."""

    size: tuple[int, int]
    output: str  # Its name in the file.
    function: Callable[[Call, Any], Any]


class TrainingSetup(NamedTuple):
    """What a task may change about its training. Every part is optional.

    Attributes:
        sampler: chooses which examples share a batch. By default each epoch is a shuffle.
        lr_multipliers: layers with their shares of the learning rate. 0 freezes a layer.
        initialize: takes the seed, and sets weights or buffers before the first step of a new run.
        training_model: takes the batch size, and gives a wrapper of the model for `fit` to train.
            The wrapper is in the checkpoints, but not in the stored model.
        epoch_picture: gives a picture to keep after each epoch.
    """

    sampler: "BatchSampler | None" = None
    lr_multipliers: Sequence[tuple["keras.Layer", float]] = ()
    initialize: Callable[[int], None] | None = None
    training_model: Callable[[int], "keras.Model"] | None = None
    epoch_picture: Callable[[], "Image.Image"] | None = None


class Evaluation(dict[str, float]):
    """Validation metrics by name, with what else follows from the same predictions.

    Args:
        metrics: shares are fractions from 0 to 1.
        report_sections: gives the sections of report.html. It is called for the final model only.
        metadata: values to add to the run's metadata, such as a threshold for `predict`.
    """

    def __init__(
        self,
        metrics: Mapping[str, float],
        report_sections: Callable[[], list["Section"]] = list,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(metrics)
        self.report_sections, self.metadata = report_sections, metadata or {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task(Recipe, abc.ABC):
    """A kind of training. Its fields are its flags, and it holds no other state.

    Its examples may be of any type that has a length. `metadata` is the dict that `read_training`
    returns, with what the task has learned of its data, such as class names. A run stores it in
    run.json, so it must be JSON.

    Attributes:
        head: how the names of the output layers begin. `--init_from` leaves those layers new
            unless the two runs agree in `head_metadata`.
        head_metadata: the keys of the metadata that the output layers depend on.
        writes_files: whether `predict` writes pictures or other files beside its records.
    """

    data: str = flag(
        "",
        "The training data. `hornwork tasks` gives each task's layout.",
        also_for=RESUME,
        is_path=True,
    )
    init_from: str = flag(
        "",
        "A finished run whose weights to start from. With other classes, the head is new.",
        also_for=RESUME,
        is_path=True,
    )
    repeats: int = flag(
        1, "The passes over the data in one epoch. More save time on validation.", at_least=1
    )

    head: ClassVar[str] = ""
    head_metadata: ClassVar[tuple[str, ...]] = (
        "class_names",
        "hierarchy",
        "keypoint_names",
        "style",
    )
    writes_files: ClassVar[bool] = False

    @abc.abstractmethod
    def read_training(self, seed: int) -> tuple[Sized, Sized, Mapping[str, Any]]:
        """Read and check the data. Return the training and validation examples, and the metadata.

        A resumed run must get the same metadata again. If that may not happen by itself, add a
        last argument `stored=None`, which then receives the run's stored metadata.
        """

    @abc.abstractmethod
    def read_validation(self, data: str, metadata: Any) -> Sized:
        """Read the examples in `data`. If `data` is empty, read the run's validation examples."""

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

    @abc.abstractmethod
    def serving(self, model: "keras.Model", metadata: Any) -> dict[str, Endpoint]:
        """Return the SavedModel's functions by name. The first must be named `serve`."""

    def export_spec(self, model: "keras.Model", metadata: Any) -> ExportSpec | None:
        """Return the network to export to ONNX and LiteRT, or None if the task has none."""
        return None


T = TypeVar("T", bound=Task)


def resolve(task: T, resumed: Task | None = None) -> T:
    """Return the task with absolute paths, and with the flags filled in that its data decides.

    A run that is `resumed` keeps what was decided for it.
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
