"""The runner on a user's tf.data.Dataset, PyDataset or DataLoader."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from hornwork import UserError, training
from hornwork.training import Recipe, Runtime
from tests.support import BACKEND, assert_close, integers, normal
from tests.training.test_fit import signal_at

X, Y = normal(11, 3), integers(2, 11)
SGD = {"optimizer": "sgd", "momentum": 0, "schedule": "constant", "warmup": 0, "weight_decay": 0}
RECIPE = Recipe(epochs=2, learning_rate=0.5, **SGD)


class Sliced(keras.utils.PyDataset):
    passes = 0

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return X[4 * index : 4 * index + 4], Y[4 * index : 4 * index + 4]

    def on_epoch_end(self):
        self.passes += 1


def tensors(shuffle=False):
    examples = tf.data.Dataset.from_tensor_slices((X, Y))
    return (examples.shuffle(11, seed=1) if shuffle else examples).batch(4)


def loader(shuffle=False):
    torch = pytest.importorskip("torch")
    examples = torch.utils.data.TensorDataset(torch.tensor(X).double(), torch.tensor(Y).long())
    return torch.utils.data.DataLoader(examples, 4, shuffle)


KINDS = {
    "tf.data": tensors,
    "unknown length": lambda shuffle=False: tensors(shuffle).filter(lambda *_: True),
    "PyDataset": lambda shuffle=False: Sliced(workers=2),
    "DataLoader": loader,
}
every_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
two_devices = pytest.param(2, marks=pytest.mark.skipif(BACKEND == "torch", reason="It has one."))


def linear():
    return keras.Sequential([keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])


def by_hand(batches, class_weight=(1, 1)):
    kernel = np.zeros(3)
    for rows in (slice(4 * index, 4 * index + 4) for index in batches):
        errors = np.take(class_weight, Y[rows]) * (X[rows] @ kernel - Y[rows])
        kernel -= 0.5 * 2 * errors @ X[rows] / len(errors)
    return kernel[:, None]


@every_kind
@pytest.mark.parametrize("devices", [1, two_devices])
def test_each_example_counts_once(make, devices):
    is_shuffled = isinstance(make(), Sliced)
    orders = [
        np.random.default_rng([0, n]).permutation(3) if is_shuffled else range(3) for n in (0, 1)
    ]
    kernel = by_hand(np.concatenate(orders), class_weight=(1, 0.25))
    with Runtime(devices=devices).scope():
        options = {"validation_data": make(), "class_weight": {1: 0.25}, "loss": "mse"}
        history = training.fit(model := linear(), make(), recipe=RECIPE, **options)
        assert_close(model.get_weights()[0], kernel)
        assert_close(training.predict(model, make()), X @ kernel)
    assert history[-1]["val_loss"] == pytest.approx(np.mean((X @ kernel[:, 0] - Y) ** 2), rel=1e-4)


@every_kind
def test_a_stopped_run_ends_as_one_never_stopped(make, tmp_path):
    def fit(**options):
        recipe = Recipe(epochs=4, learning_rate=0.1)
        training.fit(model := linear(), make(shuffle=True), recipe=recipe, loss="mse", **options)
        return model.get_weights()[0]

    with pytest.raises(training.Stopped):
        fit(run_dir=tmp_path, callbacks=[signal_at(7)])
    np.testing.assert_array_equal(fit(run_dir=tmp_path, resume=True), fit())


def test_an_endless_dataset_goes_on_from_epoch_to_epoch():
    with pytest.raises(UserError, match="steps_per_epoch"):
        training.fit(linear(), tensors().repeat(), loss="mse")
    training.fit(
        model := linear(), tensors().repeat(), steps_per_epoch=2, recipe=RECIPE, loss="mse"
    )
    assert_close(model.get_weights()[0], by_hand([0, 1, 2, 0]))
    with pytest.raises(UserError, match="no end"):
        training.evaluate(model, tensors().repeat())


def test_a_pydataset_hears_of_an_epochs_end():
    training.fit(linear(), dataset := Sliced(), recipe=RECIPE, loss="mse")
    assert dataset.passes == 2


def test_class_weights_for_arrays_and_one_hot_targets():
    model = keras.Sequential([keras.layers.Dense(2, kernel_initializer="zeros")])
    options = {"recipe": Recipe(epochs=1, batch_size=11), "loss": "mse"}
    (row,) = training.fit(model, X, np.eye(2)[Y], class_weight={0: 3}, **options)
    assert row["loss"] == pytest.approx(np.where(Y == 0, 3, 1).mean() / 2)


def test_an_error_in_the_dataset_comes_out_as_itself_after_a_save(tmp_path):
    class Faulty(Sliced):
        def __getitem__(self, index):
            return super().__getitem__(index) if not self.passes else {}["lost"]

    with pytest.raises(KeyError, match="lost"):
        training.fit(linear(), Faulty(), recipe=RECIPE, loss="mse", run_dir=tmp_path)
    assert [x.name for x in (tmp_path / "checkpoints").iterdir()] == ["step-00000003.npz"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: [tensors().unbatch()], "must give batches"),
        (lambda: [tensors().take(0)], "no batches"),
        (lambda: [tensors(), Y], "takes no `y`"),
        (lambda: [iter([X])], "or a DataLoader, not list_iterator"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(UserError, match=message):
        training.fit(linear(), *arguments(), loss="mse")
