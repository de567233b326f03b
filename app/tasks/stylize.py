"""Learns to repaint any image in the style of one, given as --style.
Data: DATA/{train,val}/<image>, or DATA/<image> for a seeded split."""

import base64
import dataclasses
import functools
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self, final

import keras
import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

from hornwork.console import say
from hornwork.data import folders, images, splits
from hornwork.data.image_set import ImageSet
from hornwork.data.reading import read_inputs
from hornwork.errors import UserError
from hornwork.flags.fields import flag, with_default
from hornwork.models.images import stylizer
from hornwork.outputs import Outputs
from hornwork.report import samples as pictures
from hornwork.report.sections import Section, spaced
from hornwork.tasks import backbone
from hornwork.tasks.base import BUILT_IN, Call, Endpoint, Facts, absolute
from hornwork.tasks.image_task import IMAGES, ImageTask, probes
from hornwork.training import inference

_SHOWN = 6
_BUILT_IN_STYLES = {f"{BUILT_IN}{name}": f"{name}.jpg" for name in ("china", "flower")}


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Stylize(ImageTask):
    """A feed-forward network, trained on the features of a frozen backbone."""

    image_size: int = with_default(ImageTask, "image_size", 96)
    batch_size: int = with_default(ImageTask, "batch_size", 4)
    backbone: str = with_default(ImageTask, "backbone", "hf://timm/resnet18.a1_in1k")
    stages: int = with_default(ImageTask, "stages", 2)
    weight_decay: float = with_default(ImageTask, "weight_decay", 0.0)
    style: str = flag(
        "", f"The style image, or {' or '.join(_BUILT_IN_STYLES)}.", also_for=("resume",)
    )
    style_size: int = flag(
        96,
        "Its middle square is scaled to this side: the more, the larger its strokes.",
        at_least=8,
        at_most=1024,
    )
    style_weight: float = flag(8.0, "Of the style loss; the content loss has 1.", at_least=0)
    variation_weight: float = flag(0.5, "Of the steps between neighbouring pixels.", at_least=0)
    generator_width: int = flag(16, "The channels at the full size.", at_least=1)
    generator_blocks: int = flag(3, "The residual blocks at a quarter of the size.", at_least=0)

    head: ClassVar[str] = "style"
    writes_files: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        backbone.check_stride_divides(self.image_size, stylizer.STRIDE)

    def resolved(self) -> Self:
        task = super().resolved()
        if not self.style:
            raise UserError(f"--style is required: an image, or {' or '.join(_BUILT_IN_STYLES)}.")
        return dataclasses.replace(task, style=absolute(self.style))

    def _style_png(self) -> str:
        if name := _BUILT_IN_STYLES.get(self.style):
            pixels = load_sample_image(name)
        else:
            pixels = images.decode(Path(self.style))
        square = ImageOps.fit(Image.fromarray(pixels), (self.style_size, self.style_size))
        square.save(png := io.BytesIO(), "png")
        return base64.b64encode(png.getvalue()).decode()

    def _load(self, entries: Sequence[folders.Entry]) -> ImageSet:
        return ImageSet.load(entries, self.image_size, self.skip_bad_files)

    def read_training(self, seed: int) -> tuple[ImageSet, ImageSet, Facts]:
        facts: Facts = {"style": self._style_png()}
        if self.backbone in backbone.BUILT_IN:
            say(f"Warning: --backbone={self.backbone} is untrained, so the result will be poor.")
        entries, validation_entries = folders.list_unlabelled(self.data)
        if entries is None:
            raise UserError(f"{self.data} has a validation folder but no train folder.")
        training = self._load(entries)
        if validation_entries is not None:
            return training, self._load(validation_entries), facts
        training, validation, split = splits.divide_share(training, self.validation_split, seed)
        return training, validation, facts | split

    def read_validation(self, data: str, facts: Facts) -> ImageSet:
        data = absolute(data or self.data)
        parts, held_out = folders.list_unlabelled(data), facts.get("held_out", ())
        return self._load(splits.to_score(*parts, held_out, data, data == self.data))

    def build_model(self, facts: Facts) -> keras.Model:
        pixels, pyramid = self.features(any_size=True)
        model = stylizer.Stylizer(
            stylizer.painter(self.generator_width, self.generator_blocks),
            keras.Model(pixels, [pyramid[x] for x in sorted(pyramid)], name="judge"),
            self.style_size,
            self.style_weight,
            self.variation_weight,
        )
        model.style.assign(np.asarray(_style(facts), "float32")[None])
        return model

    def training_batch(
        self, examples: ImageSet, indices: np.ndarray, rng: np.random.Generator, facts: Facts
    ) -> tuple:
        return (self.augment(examples.pixels(indices), rng),)

    def score(self, model: keras.Model, examples: ImageSet, facts: Facts) -> dict[str, float]:
        def arguments(rows: np.ndarray) -> tuple:
            return (examples.pixels(rows).astype("float32"),)

        batches = inference.in_batches(model, arguments, len(examples), self.batch_size, _losses)
        *terms, unchanged = (float(x.mean()) for x in inference.joined(batches))
        scores = {"loss": model.total(terms), **dict(zip(stylizer.LOGGED, terms, strict=True))}
        return {**scores, "style_loss_ratio": scores["style_loss"] / max(unchanged, 1e-12)}

    def _paint(self, model: keras.Model, call: Call, pixels: Any) -> Any:
        network = functools.partial(call, model.painter)
        painted = images.at_any_size(network, stylizer.STRIDE, tf.cast(pixels, tf.float32))
        return images.to_uint8(painted)

    def illustrate(self, model: keras.Model, examples: ImageSet, facts: Facts) -> list[Section]:
        rows = spaced(len(examples), _SHOWN)
        content = examples.pixels(rows)
        columns = {
            "style": [np.asarray(_style(facts))] * len(rows),
            "result": self._paint(model, inference.call, content).numpy(),
        }
        return [pictures.beside_inputs("Results", examples, rows, columns)]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Facts, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        for entry, pixels in read_inputs(inputs, self.skip_bad_files):
            image = Image.fromarray(self._paint(model, inference.call, pixels[None])[0].numpy())
            path = files.save_image(Path(entry.name).stem, "stylized", image)
            yield {"input": entry.name, "image": path}

    def serving(self, model: keras.Model, facts: Facts) -> dict[str, Endpoint]:
        serve = functools.partial(self._paint, model)
        return {"serve": Endpoint([IMAGES], serve, probes(self.image_size), rounding=1)}


def _style(facts: Facts) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(facts["style"])))


def _losses(model: stylizer.Stylizer, pixels: Any) -> list:
    """The model's, and then the style loss of the unchanged images."""
    return [*model(pixels), model.terms(pixels, pixels)[1]]
