"""Made-up tables and sounds, which a tiny network can learn."""

import numpy as np
import soundfile

from hornwork.tasks import ClassifyAudio, RecommendNext, RecommendSocial, Regress
from tests.app.texts import MARKUP, write, write_table

TINY = {"epochs": 3, "learning_rate": 0.02, "weight_decay": 0.0}
DRUGS = {"C": 0, "CCO": 10, "c1ccccc1 ": 20}
TISSUES = {MARKUP: 0, "NA": 10, "blé": -10}
PITCHES = {"<i>high": 700, "low é": 150}
CYCLE = [MARKUP, "é", "0", *(f"<i>{n}" for n in range(9))]


def responses(count):
    """A made-up drug screen, in which each kind of column matters."""
    rng = np.random.default_rng(count)
    yield "drug", "mut_a", "mut_<i>", "expr_a", "expr_b", "tissue", "ic50"
    for _ in range(count):
        drug, tissue = rng.choice(list(DRUGS)), rng.choice(list(TISSUES))
        mutations, levels = rng.integers(2, size=2), rng.normal(size=2).round(2)
        is_gap = rng.uniform() < 0.2
        effects = 10 * mutations[0] + (15 if is_gap else 5 * levels[0])
        response = 1000 + DRUGS[drug] + TISSUES[tissue] + effects
        yield drug, *mutations, "" if is_gap else levels[0], levels[1], tissue, response


def regress(root):
    columns = {"target_column": "ic50", "smiles_column": "drug", "column_groups": ("mut*", "expr*")}
    data = write_table(root / "screen.csv", responses(300))
    return Regress(data=data, width=16, depth=1, batch_size=24, repeats=5, **columns, **TINY)


def tone(pitch, rate, seconds, channels=1):
    wave = 0.5 * np.sin(2 * np.pi * pitch * np.arange(round(rate * seconds)) / rate)
    return np.tile(wave[:, None], channels).astype("float32")


def classify_audio(root):
    for name, pitch in PITCHES.items():
        (root / name).mkdir()
        for n in range(12):
            rate, ending = (2000, 8000, 11025)[n % 3], ("wav", "FLAC")[n % 2]
            sound = tone(pitch + n, rate, 0.05 + n / 50, 1 + n % 2)
            soundfile.write(root / name / f"{n}.{ending}", sound, rate)
    sizes = {**TINY, "width": 4, "depth": 2, "mel_bands": 8, "batch_size": 6, "repeats": 5}
    return ClassifyAudio(data=root, sampling_rate=2000, seconds=0.1, **sizes)


def recommend_social(root):
    """Two camps with opposite tastes. Each has a newcomer, who is known only by whom they trust."""
    rows = [(f"u{u}", x, 1 + 4 * ((u + n) % 2)) for u in range(20) for n, x in enumerate(CYCLE)]
    write(root / "ratings.txt", "".join(f"{u} {item} {rating}\n" for u, item, rating in rows))
    links = [(f"u{u}", f"u{(u + 2) % 20}") for u in range(20)] + [("new0", "u0"), ("new1", "u1")]
    write(root / "trust.txt", "".join(f"{a} {b} 1\n" for a, b in links))
    return RecommendSocial(
        data=root, embedding_size=16, dropout=0.0, shrinkage=0.05, batch_size=48, repeats=8, **TINY
    )


def recommend_next(root):
    """Each user goes round the cycle from some place. The rows are not in the order of time."""
    rows = [(f"u{u}", CYCLE[(u + t) % 12], 5 + t) for u in range(36) for t in range(5)]
    data = write_table(root / "events.csv", [("user", "item", "timestamp"), *rows[::-1]])
    return RecommendNext(
        data=data, embedding_size=16, max_length=3, dropout=0.0, batch_size=12, repeats=20, **TINY
    )


TASKS = {x.__name__: x for x in (regress, classify_audio, recommend_social, recommend_next)}
