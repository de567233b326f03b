"""The cost of reading images for training, beside a plain `tf.data` pipeline."""

import contextlib
import importlib.util
import io
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import tensorflow as tf
from PIL import Image
from sklearn.datasets import load_sample_image

import hornwork
from hornwork.data.images import decoding
from hornwork.tasks import Classify, Identify, fitting
from hornwork.tasks.identify import embedding
from hornwork.tasks.identify import task as identify
from hornwork.training import devices
from hornwork.training.batching.prefetcher import BatchPrefetcher
from hornwork.training.callback import TrainingCallback

_BATCH, _STEPS_IN_A_TURN, _TURNS = 64, 20, 5
_AUGMENTED: dict[str, Any] = {"flip": True, "crop_area": 0.5, "color_jitter": 0.2}
_SMALL_NETWORK: dict[str, Any] = {"image_size": 16, "width": 4, "blocks": (1, 1), "epochs": 1}


@contextlib.contextmanager
def _photos(count: int, width: int, height: int, parts: tuple[str, ...] = ("",)) -> Iterator[str]:
    """Class folders of 1,000 links each to one JPEG of a real photograph."""
    jpeg = io.BytesIO()
    Image.fromarray(load_sample_image("china.jpg")).resize((width, height)).save(
        jpeg, "jpeg", quality=90
    )
    with tempfile.TemporaryDirectory() as root:
        for folder in (Path(root, part, str(n)) for part in parts for n in range(count // 1000)):
            folder.mkdir(parents=True)
            (folder / "0.jpg").write_bytes(jpeg.getvalue())
            for number in range(1, 1000):
                os.link(folder / "0.jpg", folder / f"{number}.jpg")
        yield root


def _plain(root: str, size: int) -> tf.data.Dataset:
    """It decodes and resizes, and does not augment."""

    def load(path: Any) -> Any:
        return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), 3), (size, size))

    paths = tf.data.Dataset.list_files(f"{root}/*/*.jpg")
    return paths.map(load, tf.data.AUTOTUNE).batch(_BATCH).prefetch(2)


def _batches(root: str, size: int) -> Any:
    task = Classify(data=root, image_size=size, batch_size=_BATCH, **_AUGMENTED)
    examples, _, metadata = task.read_training(0)
    return fitting.batches_of(task, examples, metadata, seed=0)


def throughput(width: int, height: int, size: int) -> dict[str, dict[str, float]]:
    """Each side's CPU seconds for an image, and its images a second. No file is read twice."""
    with _photos(20_000, width, height) as root:
        batches, plain = _batches(root, size), _plain(root, size)
        turns = (range(x, x + _STEPS_IN_A_TURN) for x in range(0, batches.steps, _STEPS_IN_A_TURN))

        def ours() -> Iterator:
            with BatchPrefetcher(batches, steps := next(turns)) as prefetcher:
                for step, batch in zip(steps, prefetcher.dataset, strict=True):
                    prefetcher.wait_for(step)
                    yield batch

        def on_grain() -> Iterator:
            import grain

            parts = [(step, part) for step in next(turns) for part in range(batches.parts)]
            made = grain.MapDataset.source(parts).map(lambda x: batches.part(*x))
            return iter(made.to_iter_dataset(grain.ReadOptions(3, 4)).batch(batches.parts))

        sides = {"ours": ours, "plain": lambda: iter(plain.take(_STEPS_IN_A_TURN))}
        if importlib.util.find_spec("grain"):
            sides["grain"] = on_grain
        results = [{name: _turn(side) for name, side in sides.items()} for _ in range(_TURNS)]
    return {
        name: {key: statistics.median(x[name][key] for x in results) for key in ("cpu", "rate")}
        for name in sides
    }


def _turn(side: Callable[[], Iterator]) -> dict[str, float]:
    """The rate is from the first batch to the last, and the CPU time counts the start as well."""
    cpu, ends = time.process_time(), []
    for _ in side():
        ends.append(time.perf_counter())
    seconds, rate = time.process_time() - cpu, (len(ends) - 1) * _BATCH / (ends[-1] - ends[0])
    return {"cpu": seconds / (len(ends) * _BATCH), "rate": rate}


def shares() -> dict[str, Any]:
    """The images of a batch that each of two processes decodes. They are simulated in this one."""
    counts = []
    with _photos(2000, 64, 48) as root:
        for process_id in range(2):
            own = devices.current()
            own.replicas, own.processes, own.process_id = 2, 2, process_id
            with (
                mock.patch.object(devices, "current", return_value=own),
                mock.patch.object(decoding, "opened", wraps=decoding.opened) as opened,
            ):
                batches = _batches(root, 32)
                for part in range(batches.parts):
                    batches.part(0, part)
            counts.append(opened.call_count)
    return {"decoded": counts, "batch": _BATCH}


def first_step(count: int) -> dict[str, float]:
    """Seconds until `hornwork.train` has taken a step, and until plain `tf.data` has a batch."""
    with _photos(count, 64, 48) as root, tempfile.TemporaryDirectory() as run:
        start = time.perf_counter()
        with (
            mock.patch.object(
                TrainingCallback, "on_train_batch_end", side_effect=KeyboardInterrupt
            ),
            contextlib.suppress(KeyboardInterrupt),
        ):
            hornwork.train(Classify(data=root, **_SMALL_NETWORK), run)
        middle = time.perf_counter()
        next(iter(_plain(root, 16)))
        return {"ours": middle - start, "plain": time.perf_counter() - middle}


def validation(count: int) -> dict[str, float]:
    """How often a run of `identify` for one epoch embeds and compares its validation images."""
    with (
        _photos(count, 64, 48, ("train", "val")) as root,
        tempfile.TemporaryDirectory() as run,
        mock.patch.object(embedding, "embed", wraps=embedding.embed) as embed,
        mock.patch.object(identify, "compare", wraps=identify.compare) as compare,
    ):
        hornwork.train(Identify(data=root, **_SMALL_NETWORK), run)
    return {"embedded": embed.call_count, "compared": compare.call_count}
