"""`evaluate` on queries with a gallery, and on a list of pairs."""

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import average_precision_score, roc_auc_score

import hornwork
from hornwork import UserError
from hornwork.tasks import Identify
from hornwork.tasks.identify import protocols, scores
from tests.support import integers, normal


def write_images(folder, names, seed=0):
    """Of random colors, so that the model makes mistakes."""
    rng = np.random.default_rng(seed)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), tuple(rng.integers(256, size=3))).save(folder / name)
    return [folder / name for name in names]


def embed(run, paths):
    return np.array([x["embedding"] for x in hornwork.predict(run, paths)])


def test_markets_rule_leaves_out_junk_and_the_querys_own_camera(runs, tmp_path):
    run = runs("identify")
    queries = [(1, 1), (2, 2), (3, 1), (4, 3)]  # Person 4 is under no other camera.
    gallery = [(x, y) for x in (-1, 0, 1, 2, 3) for y in (1, 1, 2, 3)] + [(4, 3)]

    def embedded(folder_name, items):
        names = [
            f"{x if x < 0 else f'{x:04}'}_c{y}s1_{n:06}_00.png" for n, (x, y) in enumerate(items)
        ]
        return embed(run, write_images(tmp_path / folder_name, names, len(items)))

    cosines, precisions, hits, pairs = embedded("q", queries) @ embedded("g", gallery).T, [], [], []
    for query, row in zip(queries, cosines, strict=True):
        kept = [
            (x[0] == query[0], y)
            for x, y in zip(gallery, row, strict=True)
            if x[0] >= 0 and x != query
        ]
        pairs += kept
        if any(same for same, _ in kept):
            precisions.append(average_precision_score(*zip(*kept, strict=True)))
            hits.append(max(kept, key=lambda x: x[1])[0])
    metrics = hornwork.evaluate(run, query=tmp_path / "q", gallery=tmp_path / "g", threshold=0.5)
    expected = {
        "mean_ap": np.mean(precisions),
        "recall_at_1": np.mean(hits),
        "roc_auc": roc_auc_score(*zip(*pairs, strict=True)),
        "tar_at_threshold": np.mean([x >= 0.5 for same, x in pairs if same]),
        "far_at_threshold": np.mean([x >= 0.5 for same, x in pairs if not same]),
    }
    assert len(precisions) == 3
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=2e-3)

    write_images(tmp_path / "g", ["copy of 0001.png"])
    with pytest.raises(UserError, match=r"copy of 0001.png has no identity"):
        hornwork.evaluate(run, query=tmp_path / "q", gallery=tmp_path / "g")


def test_a_query_is_not_matched_with_its_own_copy(runs, tmp_path):
    run, folder = runs("identify"), tmp_path / "people"
    write_images(folder, [f"{x}/{n}.png" for x in "abc" for n in range(4)])
    within, across = (
        hornwork.evaluate(run, folder),
        hornwork.evaluate(run, query=folder, gallery=folder),
    )
    assert {key: across[key] for key in within} == pytest.approx(within, abs=1e-4)
    assert within["recall_at_1"] < 1


PAIRS = "2\t1\nAl Bo\t1\t2\nAl Bo\t3\tCy\t1\nCy\t2\t3\nCy\t1\tAl Bo\t2\n"
FILES = [f"{x}/{x}_{n:04}.png" for x in ("Al Bo", "Cy") for n in (1, 2, 3)]
ROWS = [(0, 1), (2, 3), (4, 5), (3, 1)]


def test_pairs_in_lfws_form(runs, tmp_path, save):
    run = runs("identify")
    vectors = embed(run, write_images(tmp_path / "lfw", FILES))
    cosines, same = np.array([vectors[a] @ vectors[b] for a, b in ROWS]), np.array([1, 0, 1, 0])
    metrics = hornwork.evaluate(run, tmp_path / "lfw", pairs=save("pairs.txt", PAIRS))
    assert metrics["roc_auc"] == pytest.approx(roc_auc_score(same, cosines))
    assert metrics["accuracy"] == scores.cross_validated_accuracy(
        cosines, same == 1, np.arange(4) // 2
    )


@pytest.mark.parametrize(
    ("text", "result"),
    [
        (PAIRS.replace("\t", ";").replace("\n", "\r\n\r\n"), 2),
        ("\ufeffView 2\n" + PAIRS.replace("2\t1\n", "2 1\n", 1), 2),
        (PAIRS.replace("Al Bo", '"Al Bo"').replace("\t", "  "), 2),
        ("name,imagenum1,imagenum2,\n" + PAIRS[4:].replace("\t", ","), 1),
        ("2" + PAIRS[3:], 1),
        ("3" + PAIRS[1:], "declares 6 pairs, but has 4"),
        ("Cy\tn/a\t2\n" + PAIRS[4:], "line 1: expected a pair"),
        (PAIRS + "Cy\t1\n", "line 6: expected a pair"),
        (PAIRS + "cy\t1\t2\n", "no identity 'cy'"),
        (PAIRS + "Cy\t1\t9\n", "0 images with the number 9"),
    ],
)
def test_a_list_of_pairs_as_people_save_it(text, result, tmp_path, save):
    paths = write_images(tmp_path / "lfw", FILES)
    arguments = Identify(), str(save("pairs.txt", text)), str(tmp_path / "lfw")
    if isinstance(result, str):
        with pytest.raises(UserError, match=result):
            protocols.read_pairs(*arguments)
    else:
        pairs = protocols.read_pairs(*arguments)
        named = [[pairs.images.entries[x].name for x in row] for row in pairs.rows]
        assert (named, pairs.folds) == ([[str(paths[x]) for x in row] for row in ROWS], result)


def test_each_fold_is_judged_at_the_others_best_threshold():
    same, folds = integers(2, 60) == 1, np.arange(60) // 20
    cosines, expected = same + normal(60), []
    for in_fold in (folds == n for n in range(3)):
        values = np.sort(cosines[~in_fold])
        best = max(
            (values[1:] + values[:-1]) / 2, key=lambda x: ((cosines >= x) == same)[~in_fold].sum()
        )
        expected.append(((cosines >= best) == same)[in_fold].mean())
    assert scores.cross_validated_accuracy(cosines, same, folds) == pytest.approx(np.mean(expected))
