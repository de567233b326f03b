"""The pieces in a plain `model.fit`, with Keras' habits and its stock callbacks."""

import warnings

import keras
import numpy as np
import pytest
from keras import callbacks, ops

import hornwork
from hornwork import losses, metrics, models
from hornwork.layers import RelationalAttention, RelativeAttention, TransformerBlock
from tests.support import BACKEND, assert_close, differentiate, integers, normal, tensors

ATTENDING = [
    lambda: RelativeAttention(2, 3),
    lambda: RelationalAttention(2, 3, 4),
    lambda: TransformerBlock(RelativeAttention(2, 3), 4),
]


@pytest.mark.parametrize("create", ATTENDING)
def test_x_given_twice_is_refused(create):
    for x in (keras.Input((4, 4)), normal(1, 4, 4)):
        with pytest.raises(ValueError, match="MultiHeadAttention"):
            create()(x, x)


def test_a_stored_model_that_gives_x_twice_opens_with_a_warning(tmp_path):
    x, layer = keras.Input((4, 4)), RelativeAttention(2, 3)
    model = keras.Model(x, keras.Layer.__call__(layer, x, x))
    model.save(tmp_path / "model.keras")
    with pytest.warns(UserWarning, match="MultiHeadAttention"):
        output = keras.saving.load_model(tmp_path / "model.keras")(given := normal(1, 4, 4))
    assert_close(output, layer(given, memory=given))


@pytest.mark.parametrize("x", [keras.Input((4, 6)), normal(1, 4, 6)], ids=["symbolic", "eager"])
def test_a_block_names_the_argument_that_its_attention_lacks(x):
    relational = RelationalAttention(2, 3, 4)
    for attention, arguments, message in [
        (RelativeAttention(2, 3), {"context": x}, "RelativeAttention takes no `context`"),
        (RelativeAttention(2, 3), {"relations": x}, "RelativeAttention takes no `relations`"),
        (relational, {"relations": x, "memory": x}, "RelationalAttention takes no `memory`"),
        (relational, {"relations": None}, "`relations` must be ids"),
        (relational, {}, "`relations` must be ids"),
    ]:
        with pytest.raises(ValueError, match=message):
            TransformerBlock(attention, 4)(x, **arguments)
    with pytest.raises(ValueError, match="`relations` must be ids"):
        relational(x, relations=None)


OF_LOGITS = {
    "ohem": lambda: {"loss": losses.OHEMCrossEntropy()},
    "lovasz": lambda: {"loss": losses.LovaszSoftmax()},
    "semantic": lambda: {"loss": losses.SemanticSoftmax([-1, -1, 0])},
    "soft": lambda: {"loss": losses.SoftCrossEntropy()},
    "gan": lambda: {"loss": losses.GANLoss("hinge")},
    "arcface": lambda: {"loss": losses.ArcFace()},
    "auc": lambda: {"loss": "mse", "metrics": [metrics.SegmentationAUC(3)]},
}


@pytest.mark.parametrize("name", OF_LOGITS)
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_probabilities_for_logits_bring_a_warning(name, policy):
    def warns(activation):
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3, activation)])
        model.compile("sgd", **OF_LOGITS[name]())
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model.train_on_batch(
                normal(4, 2), normal(4, 3) if name == "soft" else integers(2, 4, 1)
            )
        return any("softmax or a sigmoid" in str(x.message) for x in caught)

    keras.config.set_dtype_policy(policy)
    assert warns("sigmoid" if name == "gan" else "softmax")
    assert not warns(None)


def test_probabilities_are_known_by_their_values_too():
    for perfect in (np.eye(3, dtype="float32"), tensors(np.eye(3, dtype="float32"))):
        with pytest.warns(UserWarning, match="`logits` looks like"):
            losses.OHEMCrossEntropy()(np.arange(3), perfect)
    with pytest.warns(UserWarning, match="`target_logits` looks like"):
        losses.soft_cross_entropy(np.eye(3), normal(3, 3))


def test_each_output_logs_its_own_segmentation_scores():
    def scores(**given):
        x = keras.Input((2, 2))
        model = keras.Model(x, {"road": x * 1, "sign": -x})
        model.compile(loss=dict.fromkeys(model.output, losses.OHEMCrossEntropy()), metrics=given)
        labels = dict.fromkeys(model.output, np.int32([[0, 1]]))
        logs = model.evaluate(3 * np.eye(2)[None], labels, verbose=0, return_dict=True)
        return {name: x for name, x in logs.items() if "mean_iou" in name}

    def metric(**options):
        return metrics.SegmentationScores(2, **options)

    assert scores(road=metric(), sign=metric()) == {"road_mean_iou": 1, "sign_mean_iou": 0}
    assert scores(road=[metric(name="a"), metric(name="b")]) == {"a_mean_iou": 1, "b_mean_iou": 1}
    assert scores(road=metric()) == {"mean_iou": 1}


def classifier(backbone=None):
    model = models.MarginClassifier(backbone or keras.layers.Dense(4), 3)
    model.compile("adam")
    return model


def test_callbacks_know_which_way_is_better(tmp_path):
    stop = callbacks.EarlyStopping("val_top1")
    keep = callbacks.ModelCheckpoint(tmp_path / "best.keras", "val_top1", save_best_only=True)
    data = normal(6, 2), integers(3, 6)
    classifier().fit(*data, validation_data=data, callbacks=[stop, keep], verbose=0)
    assert all(x.monitor_op(1, 0) for x in (stop, keep))


def test_callbacks_know_that_each_segmentation_score_rises():
    model = keras.Sequential([keras.Input((4, 2)), keras.layers.Dense(3)])
    model.compile("sgd", losses.OHEMCrossEntropy(), metrics=[metrics.SegmentationScores(3)])
    names, data = ["kappa", "mean_dice", "mean_iou"], (normal(2, 4, 2), integers(3, 2, 4))
    stops = [callbacks.EarlyStopping(f"val_{name}") for name in names]
    model.fit(*data, validation_data=data, callbacks=stops, verbose=0)
    assert all(x.monitor_op(1, 0) for x in stops)
    scores = model.evaluate(*data, verbose=0, return_dict=True)
    assert model.evaluate(*data, verbose=0) == [
        scores.pop("loss"),
        *map(scores.get, sorted(scores)),
    ]


def test_a_model_with_an_average_goes_on_after_fit(tmp_path):
    model, data = models.MarginClassifier(keras.layers.Dense(4), 3), (normal(6, 2), integers(3, 6))
    model.compile(keras.optimizers.Adam(0.01, use_ema=True))
    keep = callbacks.ModelCheckpoint(tmp_path / "last.keras")
    swapping = [callbacks.SwapEMAWeights(True), metrics.IdentityValidation(*data), keep]
    for given in ([], [], swapping):
        model.fit(*data, epochs=2, callbacks=given, verbose=0)
    expected = model.predict(data[0], verbose=0)
    model.save(tmp_path / "after.keras")
    for name in ("last", "after"):
        loaded = keras.saving.load_model(tmp_path / f"{name}.keras")
        assert_close(loaded.predict(data[0], verbose=0), expected)


def test_a_loaded_model_is_compiled_as_suits_its_backend(tmp_path):
    automatic = classifier()
    assert automatic.get_compile_config()["jit_compile"] == "auto"
    for model, loss in [(classifier(), None), (keras.Sequential([keras.layers.Dense(1)]), "mse")]:
        model.build((None, 2))
        for stored in (True, False):  # JAX stores its "auto" as True.
            model.compile("sgd", loss, jit_compile=stored)
            model.save(tmp_path / "model.keras")
            loaded = (hornwork.load if loss else keras.saving.load_model)(tmp_path / "model.keras")
            assert loaded.jit_compile == (stored and automatic.jit_compile)


@pytest.mark.parametrize(
    "options",
    [
        {"sub_centers": 2, "angular_margin": 0, "adaptive_margin": 0.4},
        {"sparse_updates": True, "sample_rate": 0.5},
    ],
)
def test_added_classes_train_beside_the_old_centres(options, tmp_path):
    model, x = models.MarginClassifier(keras.layers.Dense(4), 3, scale=8, **options), normal(6, 2)
    with pytest.raises(ValueError, match="before `add_classes`"):
        model.add_classes(2)
    model.compile("adam")
    model.fit(x, integers(3, 6), verbose=0)
    larger, old = model.add_classes(2), model.head.centers.numpy()
    start = np.array(larger.head.centers)
    assert len(start) == len(old) // 3 * 5
    np.testing.assert_array_equal(start[: len(old)], old)
    assert larger.head.get_config() == model.head.get_config() | {"num_classes": 5}
    assert_close(larger(x), model(x))
    larger.compile("adam")
    assert np.isfinite(larger.fit(x, np.arange(6) % 5, verbose=0).history["loss"]).all()
    larger.save(tmp_path / "model.keras")
    trained = keras.saving.load_model(tmp_path / "model.keras").head.centers.numpy()
    assert np.any(trained[len(old) :] != start[len(old) :])
    np.testing.assert_array_equal(model.head.centers.numpy(), old)


def test_sparse_centres_refuse_a_loop_in_which_they_would_not_learn():
    model = models.MarginClassifier(
        keras.layers.Identity(), 8, sparse_updates=True, sample_rate=0.5
    )
    model.build((None, 3))
    x, labels = normal(4, 3), integers(8, 4)
    for options in ({}, {"training": True}):
        with pytest.raises(ValueError, match="sparse_updates"):
            differentiate(lambda x, options=options: model.head(x, labels, **options), [x])
    fixed, _ = differentiate(lambda x: model.head(x, labels, training=False), [x])
    assert_close(fixed, model.head(x, labels))


def test_a_penalty_refuses_batch_norms_that_train():
    norm, slope = (
        keras.layers.BatchNormalization(epsilon=1e-9),
        keras.layers.Dense(1, kernel_initializer="ones"),
    )
    critic = keras.Sequential([keras.Input((3,)), keras.Sequential([norm]), slope])
    assert_close(losses.r1_penalty(critic, normal(4, 3), training=False), np.full(4, 3))
    with pytest.raises(ValueError, match=f"batch norm '{norm.name}'"):
        gan(critic, r1_gamma=1)[0].fit(normal(4, 3), verbose=0)


def test_unseen_identities_are_warned_of_and_scored_by_the_callback():
    model, x = classifier(keras.layers.Identity()), np.float32([[1, 0], [1, 0.5], [1, 0.6], [0, 1]])
    training, labels = (normal(6, 2), integers(3, 6)), np.int32([7, 7, 8, 8])
    with pytest.warns(UserWarning, match="IdentityValidation"):
        model.fit(*training, validation_data=(x, labels), verbose=0)
    for given in [(x, labels), ([(x[:3], labels[:3]), (x[3:], labels[3:])],)]:
        stop = callbacks.EarlyStopping("val_mean_ap")
        both = [metrics.IdentityValidation(*given, batch_size=3), stop]
        history = model.fit(*training, epochs=5, callbacks=both, verbose=0).history
        # The middle two are nearest each other. Their true matches come second and third.
        assert history["val_recall_at_1"] == [0.5] * 2
        assert history["val_mean_ap"] == pytest.approx([(1 + 1 / 2 + 1 / 3 + 1) / 4] * 2)
        assert history["val_tar_at_far_0.01"] == [0] * 2


def gan(critic=None, **options):
    generator = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)])
    critic = critic or keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model = models.GAN(generator, critic, seed=0, **options)
    optimizers = keras.optimizers.SGD(0.01), keras.optimizers.SGD(0.04)
    model.compile(*optimizers)
    return model, lambda: [x.learning_rate.numpy() for x in optimizers]


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_callbacks_set_both_rates_of_a_gan(policy):
    keras.config.set_dtype_policy(policy)
    (model, rates), options = gan(), {"x": normal(4, 3), "epochs": 2, "verbose": 0}
    model.fit(**options, callbacks=[callbacks.LearningRateScheduler(lambda epoch: 0.02 * epoch)])
    assert_close(rates(), [0.02, 0.08])
    plateau = callbacks.ReduceLROnPlateau("generator_loss", 0.5, patience=1, min_delta=100)
    model.fit(**options, callbacks=[plateau])
    assert plateau.monitor_op(0, 1)
    assert_close(rates(), [0.01, 0.04])


def test_the_outputs_of_a_critic_are_averaged():
    def losses_with(outputs):
        keras.utils.set_random_seed(0)
        x = keras.Input((3,))
        model, _ = gan(keras.Model(x, outputs(keras.layers.Dense(1)(x))), mode="wgangp", r1_gamma=1)
        return [model.train_on_batch(normal(4, 3)), model.get_weights()]

    several = losses_with(lambda score: {"a": score * 3, "b": ops.tile(score, (1, 2))})
    assert_close(several, losses_with(lambda score: score * 2))


@keras.saving.register_keras_serializable(package="tests")
class BagOfWords(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.table = self.add_weight((9, 4), name="table")

    def call(self, ids):
        assert "int" in keras.backend.standardize_dtype(ids.dtype)
        return ops.mean(ops.take(self.table, ids, axis=0), axis=1)


def pooled_words():
    pooled = [keras.layers.Embedding(9, 4), keras.layers.GlobalAveragePooling1D()]
    return keras.Sequential([keras.Input((None,), dtype="int32"), *pooled])


@pytest.mark.parametrize("backbone", [BagOfWords, pooled_words])
def test_a_loaded_classifier_exports_at_any_length_without_its_centres(backbone, tmp_path):
    model, longer = classifier(backbone()), integers(9, 2, 7)
    model.fit(integers(9, 6, 5), integers(3, 6), verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded.predict_on_batch(longer), expected := model.predict_on_batch(longer))
    if BACKEND == "tensorflow":
        import tensorflow as tf

        loaded.export(tmp_path / "served", verbose=False)
        served = tf.saved_model.load(str(tmp_path / "served"))
        assert_close(served.serve(longer), expected)
        assert [x.shape for x in served.variables] == [(9, 4)]


@pytest.mark.skipif(BACKEND != "tensorflow", reason="models are exported under TensorFlow")
def test_an_export_keeps_the_sizes_that_its_backbone_needs(tmp_path):
    import tensorflow as tf

    model = classifier(keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(4)]))
    model.fit(normal(6, 2, 5), integers(3, 6), verbose=0)
    model.export(tmp_path, verbose=False)
    _, inputs = tf.saved_model.load(str(tmp_path)).signatures["serve"].structured_input_signature
    assert inputs == {"args_0": tf.TensorSpec((None, 2, 5), name="args_0")}


@pytest.mark.skipif(BACKEND != "tensorflow", reason="models are exported under TensorFlow")
def test_an_export_keeps_the_lookup_tables_of_its_backbone(tmp_path):
    import tensorflow as tf

    lookup = keras.layers.IntegerLookup(vocabulary=[50, 70])
    model = classifier(keras.Sequential([keras.Input((2,), dtype="int64"), lookup, pooled_words()]))
    ids = np.int64([[50, 70], [70, 3]])
    model.fit(ids, np.arange(2), verbose=0)
    model.export(tmp_path, verbose=False)
    served = tf.saved_model.load(str(tmp_path))
    assert_close(served.serve(ids), model.predict_on_batch(ids))
