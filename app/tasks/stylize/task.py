"""Feed-forward style transfer, trained with perceptual losses from a frozen backbone."""

import base64
import dataclasses
import functools
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.core.paths import BUILT_IN
from hornwork.data import splits
from hornwork.data.entries import Entry
from hornwork.data.images import augment, decoding, layouts, resizing
from hornwork.data.images.augment import Augmentation
from hornwork.data.images.image_set import ImageSet
from hornwork.data.reading import without_bad_files
from hornwork.data.split_readers import FileReader
from hornwork.flags.fields import RESUME, Size, flag, with_default
from hornwork.models.images import stylizer
from hornwork.networks import backbone
from hornwork.networks.backbone import Backbone
from hornwork.report import previews
from hornwork.report.samples import beside_inputs
from hornwork.report.sections import Section, spaced
from hornwork.tasks.base import WHOLE, Call, Endpoint, Evaluation, Service, Task
from hornwork.tasks.options.folders import FolderTask
from hornwork.tasks.options.images import ImageTask
from hornwork.tasks.shared import endpoints, services
from hornwork.training import inference
from hornwork.training.headline import Baseline, Headline, bootstrap

_SHOWN = 6
_BUILT_IN_STYLES = {f"{BUILT_IN}{name}": f"{name}.jpg" for name in ("china", "flower")}
_STYLES = f"an image, or {' or '.join(_BUILT_IN_STYLES)}"


class Metadata(splits.HeldOut):
    style: str  # The style image, as a base64-encoded PNG.


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Stylize(Backbone, Augmentation, ImageTask, FolderTask):
    """Learns to repaint any image in the style of a given image."""

    image_size: Size = with_default(Backbone, "image_size", 96)
    batch_size: int = with_default(Task, "batch_size", 4)
    backbone: str = with_default(Backbone, "backbone", "hf://timm/resnet18.a1_in1k")
    stages: int = with_default(Backbone, "stages", 2)
    weight_decay: float = with_default(Task, "weight_decay", 0.0)
    style: str = flag("", f"The style to learn: {_STYLES}.", also_for=RESUME, is_path=True)
    style_size: int = flag(
        96,
        "Resize and crop the style image to a square of this size. A larger size gives larger "
        "strokes.",
        at_least=8,
        at_most=1024,
    )
    style_weight: float = flag(
        8.0, "The weight of the style loss. The content loss has weight 1.", at_least=0
    )
    variation_weight: float = flag(
        0.5, "The weight of the total variation loss, which smooths the image.", at_least=0
    )
    generator_width: int = flag(
        16, "The number of channels in the generator at full resolution.", at_least=1
    )
    generator_blocks: int = flag(3, "The number of residual blocks in the generator.", at_least=0)

    head: ClassVar[str] = "style"
    writes_files: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        backbone.check_stride_divides(self.image_size, stylizer.STRIDE)

    def _style_png(self) -> str:
        if not self.style:
            raise UserError(f"--style is required: {_STYLES}.")
        name = _BUILT_IN_STYLES.get(self.style)
        pixels = load_sample_image(name) if name else decoding.decode(Path(self.style))
        square = ImageOps.fit(Image.fromarray(pixels), (self.style_size, self.style_size))
        square.save(png := io.BytesIO(), "png")
        return base64.b64encode(png.getvalue()).decode()

    def _load(self, entries: Sequence[Entry]) -> ImageSet:
        examples = ImageSet(
            entries, self.image_size, self.skip_bad_files, white_level=self.white_level
        )
        return examples.checked(self.check_files)

    def read_training(
        self, seed: int, stored: Metadata | None = None
    ) -> tuple[ImageSet, ImageSet, Metadata]:
        style = self._style_png()
        if self.backbone in backbone.BUILT_IN:
            logger.warning(
                f"--backbone={self.backbone} is untrained, so the result will be poor. Use a "
                "pretrained backbone."
            )
        training, validation, held_out = FileReader(self, layouts.UNLABELED, self._load).training(
            seed, stored
        )
        return training, validation, {"style": style, **held_out}

    def read_validation(self, data: str, metadata: Metadata) -> ImageSet:
        return FileReader(self, layouts.UNLABELED, self._load).validation(data, metadata)

    def preview(self, training: ImageSet, validation: ImageSet, metadata: Any) -> list[Section]:
        return previews.of_splits(training, validation, previews.files)

    def build_model(self, metadata: Metadata) -> keras.Model:
        pixels, pyramid = backbone.features(self, any_size=True)
        model = stylizer.Stylizer(
            stylizer.painter(self.generator_width, self.generator_blocks),
            keras.Model(pixels, [pyramid[x] for x in sorted(pyramid)], name="judge"),
            self.style_size,
            self.style_weight,
            self.variation_weight,
        )
        model.style.assign(_style_image(metadata).astype("float32")[None])
        return model

    def training_batch(
        self,
        examples: ImageSet,
        indices: np.ndarray,
        rng: np.random.Generator,
        metadata: Metadata,
        part: slice = WHOLE,
    ) -> tuple:
        changes = augment.draw(self, len(indices), self.image_size, rng, part)
        return (examples.augmented(indices[part], *changes)[0].astype(np.float32),)

    @without_bad_files
    def score(self, model: keras.Model, examples: ImageSet, metadata: Metadata) -> Evaluation:
        def losses(rows: np.ndarray) -> list:
            return inference.forward(model, examples.floats(rows), _losses)

        by_example = inference.collect(losses, len(examples), self.batch_size)
        *terms, unchanged = (float(x.mean()) for x in by_example)
        scores = {"loss": model.total(terms), **dict(zip(stylizer.LOGGED, terms, strict=True))}
        metrics = {**scores, "style_loss_ratio": scores["style_loss"] / max(unchanged, 1e-12)}
        _, painted, _, original = by_example
        interval = bootstrap(np.c_[painted, original], lambda x: x[0] / max(x[1], 1e-12))
        baseline = Baseline("Leaving the images unchanged", 1.0)
        return Evaluation(
            metrics,
            lambda: self._report_sections(model, examples, metadata),
            headline=Headline("style_loss_ratio", interval, baseline),
        )

    def _report_sections(
        self, model: keras.Model, examples: ImageSet, metadata: Metadata
    ) -> list[Section]:
        rows = spaced(len(examples), _SHOWN)
        results = _paint(model, inference.call, examples.pixels(rows)).numpy()
        columns = {"style": [_style_image(metadata)] * len(rows), "result": results}
        return [beside_inputs("Results", examples, rows, columns)]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        for entry, pixels in layouts.read_inputs(inputs, self.skip_bad_files, self.white_level):
            image = Image.fromarray(_paint(model, inference.call, pixels[None])[0].numpy())
            path = files.save_image(Path(entry.name).stem, "stylized", image)
            yield {"input": entry.name, "image": path}

    def service(self, model: keras.Model, metadata: Any) -> Service:
        return services.of_whole_images()

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        paint = functools.partial(_paint, model)
        return {
            "serve": endpoints.on_images(paint, self.image_size, rounding=1),
            **endpoints.encoded_at_native_size(tf.uint8, self.white_level),
            "serve_png": endpoints.as_png(self.white_level),
        }


def _style_image(metadata: Metadata) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(metadata["style"]))))


def _paint(model: keras.Model, call: Call, pixels: Any) -> Any:
    network = functools.partial(call, model.painter)
    painted = resizing.at_any_size(network, stylizer.STRIDE, tf.cast(pixels, tf.float32))
    return resizing.to_uint8(painted)


def _losses(model: stylizer.Stylizer, pixels: Any) -> list:
    """Return the model's loss terms, followed by the style loss of the unstylized images."""
    return [*model(pixels), model.terms(pixels, pixels)[1]]
