import numpy as np
import soundfile

from hornwork.tasks import ClassifyAudio
from tests.app.examples import (
    TINY_TABLE,
)

PITCHES = {"<i>high": 700, "low é": 150}

IN_REPORT = list(PITCHES)
VARIANT = ("jax", ["--precision=mixed_bfloat16"])


def tone(pitch, rate, seconds, channels=1):
    wave = 0.5 * np.sin(2 * np.pi * pitch * np.arange(round(rate * seconds)) / rate)
    return np.tile(wave[:, None], channels).astype("float32")


def make(root):
    for name, pitch in PITCHES.items():
        (root / name).mkdir()
        for n in range(12):
            rate, ending = (2000, 8000, 11025)[n % 3], ("wav", "FLAC")[n % 2]
            sound = tone(pitch + n, rate, 0.05 + n / 50, 1 + n % 2)
            soundfile.write(root / name / f"{n}.{ending}", sound, rate)
    sizes = {**TINY_TABLE, "width": 4, "depth": 2, "mel_bands": 8, "batch_size": 6, "repeats": 5}
    return ClassifyAudio(data=root, sampling_rate=2000, seconds=0.1, **sizes)


def has_learned(scores):
    return scores["top1"] == 1
