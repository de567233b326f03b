"""What the runner asks of a task."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias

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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task(Recipe, abc.ABC):
    """Flags, and what follows from them. It holds no state; its examples may be of any type.

    `metadata` is the run's metadata: the dict that `read_training` gives of the data, such as class
    names. It is stored in run.json. A built-in task declares its keys in a `TypedDict`.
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

    # How the names begin of the layers whose weights belong to the classes.
    head: ClassVar[str] = ""
    # The keys of the metadata that must be equal for `init_from` to keep those layers.
    head_metadata: ClassVar[tuple[str, ...]] = (
        "class_names",
        "hierarchy",
        "keypoint_names",
        "style",
    )
    # The keys of the metadata that a resumed run keeps, though a damaged file would change them.
    derived_facts: ClassVar[tuple[str, ...]] = ()
    # The stored model's metrics that join the metadata, for `predict` and `serving`.
    kept_scores: ClassVar[tuple[str, ...]] = ()
    # Whether `predict` gives pictures and the like, beside its records.
    writes_files: ClassVar[bool] = False

    def resolved(self) -> Self:
        """The same task, so described that it means the same in any working directory."""
        if not self.data:
            raise UserError("--data is required. `hornwork tasks` says what each task reads.")
        paths: dict[str, Any] = {name: absolute(x) for name, x in paths_of(self).items()}
        task = dataclasses.replace(self, **paths)
        for field in dataclasses.fields(task):
            if (find := field.metadata.get("found_by")) and not getattr(task, field.name):
                task = dataclasses.replace(task, **{field.name: find(task)})
        return task

    @abc.abstractmethod
    def read_training(self, seed: int) -> tuple[Sized, Sized, Mapping[str, Any]]:
        """Read and check the training and the validation examples, and give their metadata."""

    @abc.abstractmethod
    def read_validation(self, data: str, metadata: Any) -> Sized:
        """Read the examples in `data`, or if that is empty the run's own validation examples."""

    @abc.abstractmethod
    def build_model(self, metadata: Any) -> "keras.Model":
        """A new model, with its weights made."""

    def fill(self, model: "keras.Model", examples: Any) -> None:
        """Put into a new model what it keeps of the training examples, such as a graph."""
        return

    def rate_scales(self, model: "keras.Model") -> Sequence[tuple["keras.Layer", float]]:
        """Layers that learn at another share of the learning rate than 1. At 0 they are frozen."""
        return []

    def set_starting_weights(
        self, model: "keras.Model", examples: Any, metadata: Any, seed: int
    ) -> None:
        """Set weights from the training examples, before the first step of a new training."""
        return

    def trainer(self, model: "keras.Model", batch_size: int) -> "keras.Model":
        """What `fit` trains: the model, or a wrapper of it that is in the checkpoints only."""
        return model

    def order(self, examples: Any) -> "BatchSampler | None":
        """The order of the training examples, if not a shuffle."""
        return None

    def objective(self, metadata: Any) -> dict[str, Any]:
        """The arguments of `compile` other than the optimizer."""
        return {}

    @abc.abstractmethod
    def training_batch(
        self, examples: Any, indices: "np.ndarray", rng: "np.random.Generator", metadata: Any
    ) -> tuple:
        """Arrays (x, y) for these examples. Anything random must come from `rng`.

        A task with costly examples can add an argument `part=slice(None)`, and give only those
        rows, with the same draws as for all. Each process then reads only its share, on all cores.
        """

    @abc.abstractmethod
    def score(self, model: "keras.Model", examples: Any, metadata: Any) -> dict[str, float]:
        """Validation metrics, as fractions."""

    def illustrate(self, model: "keras.Model", examples: Any, metadata: Any) -> list["Section"]:
        """The report's pictures."""
        return []

    def samples(self, model: "keras.Model", metadata: Any) -> "Image.Image | None":
        """A picture to keep of each epoch."""
        return None

    @abc.abstractmethod
    def predict(
        self, model: "keras.Model", inputs: Sequence[str], metadata: Any, files: "Outputs"
    ) -> Iterator[dict[str, Any]]:
        """One JSON-ready record for each input."""

    @abc.abstractmethod
    def serving(self, model: "keras.Model", metadata: Any) -> dict[str, Endpoint]:
        """The SavedModel's functions by name. The first is `serve`."""

    def portable(self, model: "keras.Model", metadata: Any) -> ExportSpec | None:
        """The network for ONNX and LiteRT, if the task has one."""
        return None
