"""Losses and strides for the decoder of `camvid`, on features that are computed once.

Each argument after the data is some seeds and a change to the preset:

python -m benchmarks.camvid_losses DATA "1,2,3 --loss=ohem" "1 --loss=ohem --decoder_stride=4"
"""

import sys

import keras
import numpy as np

from hornwork.flags import files, parsing
from hornwork.flags.fields import fields_of, sides
from hornwork.tasks.segment.scores import PixelTally
from hornwork.tasks.segment.task import Segment, head


def preset_with(*arguments: str) -> Segment:
    preset = [x for x in files.read(files.PRESETS["camvid"]) if x != "--task=segment"]
    return Segment(**parsing.parse([*preset, *arguments], fields_of(Segment))[0])


def in_order_of(decoder: keras.Model, maps: list[np.ndarray]) -> list[np.ndarray]:
    """The stride decides whether a decoder reads the pixels before the patches, or after."""
    by_channels = {x.shape[-1]: x for x in maps}
    return [by_channels[x.shape[-1]] for x in decoder.inputs]


def main(data: str, *trials: str) -> None:
    base = preset_with(f"--data={data}")
    training, validation, metadata = base.read_training(seed=0)
    trunk, _ = head.halves(base.build_model(metadata))
    features, masks = head.crop_features(base, trunk, training, metadata, seed=0)
    images, labels = map(np.stack, zip(*validation.arrays(range(len(validation))), strict=True))
    spare = np.subtract(sides(base.image_size), images.shape[1:3])
    padded = np.pad(images, [(0, 0), *((0, x) for x in spare), (0, 0)], "edge").astype("float32")
    held_out = trunk.predict(padded, batch_size=base.batch_size, verbose=0)

    for seeds, *changes in map(str.split, trials):
        task = preset_with(*changes)
        for seed in map(int, seeds.split(",")):
            keras.utils.set_random_seed(seed)
            _, decoder = head.halves(task.build_model(metadata))
            own, scored = (in_order_of(decoder, maps) for maps in (features, held_out))
            head.train_decoder(task, decoder, own, masks, metadata, seed, task.head_epochs)
            logits = decoder.predict(tuple(scored), batch_size=task.batch_size, verbose=0)
            tally = PixelTally(metadata["class_names"], task.ignore_class)
            shares = keras.ops.softmax(logits[:, : labels.shape[1], : labels.shape[2]])
            tally.add(labels, keras.ops.convert_to_numpy(shares))
            by_class = " ".join(f"{x:.3f}" for x in tally.by_class()["iou"])
            print(*changes, seed, f"{tally.scores()['mean_iou']:.4f} {by_class}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
