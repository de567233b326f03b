import dataclasses

import keras
import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import hornwork
from hornwork.flags.fields import FlagError
from hornwork.networks import linear_heads
from hornwork.tasks import Classify, Identify, Segment, fitting
from hornwork.tasks.shared.class_tree import ClassTree
from tests.support import assert_close, integers, normal, randomize

PLAIN = {"optimizer": "sgd", "momentum": 0.0, "schedule": "constant", "warmup": 0.0}


def first_step(task):
    """How far it moves each weight, by its path."""
    keras.utils.set_random_seed(0)
    examples, _, metadata = task.read_training(0)
    model, trainer, batches, _ = fitting.prepare(task, examples, metadata, 0)
    before = randomize(model).get_weights()
    trainer.train_on_batch(*batches.part(0, 0))
    return {x.path: x.numpy() - old for x, old in zip(model.weights, before, strict=True)}


def test_each_stage_moves_by_its_share_of_the_rate(tiny_tasks):
    task = dataclasses.replace(
        tiny_tasks["classify"], blocks=(1, 1, 1), non_local_after=(2,), **PLAIN
    )
    whole = first_step(dataclasses.replace(task, freeze_stages=1))
    slower = first_step(
        dataclasses.replace(task, freeze_stages=1, backbone_rate=0.5, layer_decay=0.2)
    )
    for path, step in whole.items():
        is_backbone = not any(x in path for x in ("non_local", "moving", "logits"))
        share = {"stage2": 0.1, "stage3": 0.5}.get(path[:6], 1) if is_backbone else 1
        np.testing.assert_allclose(slower[path], share * step, atol=1e-6, err_msg=path)
        if path.endswith("/kernel"):
            assert step.any() != path.startswith(("stem", "stage1")), path
        elif path.startswith(("stem", "stage1")):
            assert not step.any(), path


def test_frozen_norms_keep_their_weights_and_statistics(tiny_tasks):
    steps = first_step(dataclasses.replace(tiny_tasks["identify"], freeze_norms=True, **PLAIN))
    norms = {path for path in steps if "_norm/" in path}
    assert {x for x in norms if steps[x].any()} == {x for x in norms if x.startswith("embedding")}
    assert steps["stem/kernel"].any()
    with pytest.raises(FlagError, match="--freeze_stages is 2, but resnet has 1"):
        first_step(dataclasses.replace(tiny_tasks["identify"], freeze_stages=2))


def test_the_outputs_of_your_own_network_are_its_stages(tmp_path):
    pixels = keras.Input((None, None, 3))
    fine = keras.layers.Conv2D(2, 2, 2, name="fine")(pixels)
    coarse = keras.layers.Conv2D(2, 2, 2, name="coarse")(fine)
    keras.Model(pixels, [coarse, fine]).save(tmp_path / "own.keras")
    task = Segment(backbone=tmp_path / "own.keras", layer_decay=0.5)
    scales = task.training_setup(task.build_model({"class_names": "ab"}), [], {}).lr_multipliers
    assert {x.name: scale for x, scale in scales if x.weights} == {"fine": 0.5, "coarse": 1}


def test_the_discriminant_is_scikit_learns_with_that_shrinkage():
    labels = np.arange(30) % 3
    features = 0.3 * normal(3, 10)[labels] + normal(30, 10) * np.arange(1, 11)
    kernel, bias = linear_heads.discriminant(features, labels, np.eye(3, dtype=bool))

    class Shrunk:
        def fit(self, x):
            own = np.cov(x.T, bias=True)
            self.covariance_ = 0.75 * own + 0.25 * np.trace(own) / 10 * np.eye(10)

    peer = LinearDiscriminantAnalysis("lsqr", covariance_estimator=Shrunk()).fit(features, labels)
    ours, theirs = features @ kernel + bias, peer.decision_function(features)
    assert_close(ours - ours[:, :1], theirs - theirs[:, :1], 1e-3)


def test_a_parents_output_covers_its_classes():
    tree = ClassTree(["a", "b", "c"], {"names": [*"abcxy"], "parents": [3, 3, 4, -1, -1]})
    labels = integers(3, 40)
    features = 9 * np.eye(3)[labels] + normal(40, 3)
    kernel, bias = linear_heads.discriminant(features, labels, tree.members())
    np.testing.assert_equal((features @ kernel + bias)[:, 3:].argmax(axis=1), labels // 2)


@pytest.mark.parametrize(
    ("name", "flags", "metric"),
    [
        ("classify", {}, "top1"),
        ("identify", {"embedding_size": 32, "sub_centers": 2, "pooling": "average"}, "mean_ap"),
        pytest.param("segment", {"head_epochs": 3}, "mean_iou", marks=pytest.mark.slow),
    ],
)
def test_the_head_alone_learns_and_leaves_the_backbone_be(name, flags, metric, tiny_tasks):
    task = dataclasses.replace(tiny_tasks[name], head_first=True, **flags)
    training, validation, metadata = task.read_training(0)
    model = task.build_model(metadata)
    before, untrained = model.get_weights(), task.score(model, validation, metadata)
    task.training_setup(model, training, metadata).initialize(0)
    scores = task.score(model, validation, metadata)
    assert scores[metric] > 0.8
    assert scores["loss"] < untrained["loss"] / 2
    moved = [
        x.path for x, old in zip(model.weights, before, strict=True) if (x.numpy() != old).any()
    ]
    assert not [x for x in moved if x.startswith(("stem", "stage"))]


def test_the_preset_has_a_form_for_each_task(command, monkeypatch):
    tasks = []
    monkeypatch.setattr(hornwork, "train", lambda x, *_, **__: tasks.append(x), raising=False)
    for flags in ([], ["--task=identify"], ["--task=segment"]):
        assert command("train", "--preset=finetune", "--data=.", *flags)[0] == 0
    assert list(map(type, tasks)) == [Classify, Identify, Segment]
    assert all(task.head_first for task in tasks)
