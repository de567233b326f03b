import dataclasses
import json
from unittest import mock

import keras
import numpy as np
import pytest

import hornwork
from hornwork import UserError
from hornwork.flags.fields import FlagError
from hornwork.models.backbones.vision_transformer import resized
from hornwork.networks.backbone import features, largest_stride, pooled_features
from hornwork.tasks import Classify
from tests.app.examples import served
from tests.support import assert_close, normal, randomize

# Of Dinov2Model in Transformers 4.57, for the first of the images below.
DINOV2_TOKEN = [1.7563, 0.6229, 3.1021, 0.1293]


@pytest.mark.parametrize("backbone", ["convnet", "resnet18", "resnet50", "mobilenet_v2"])
def test_built_in_backbones_take_a_non_local_block(backbone):
    task = Classify(backbone=backbone, image_size=128, blocks=(1,) * 4, non_local_after=(3,))
    pixels, pyramid = features(task)
    assert [pyramid[stride].shape[1] for stride in (4, 8, 16, 32)] == [32, 16, 8, 4]
    assert keras.Model(pixels, pyramid[32]).get_layer("stage3_non_local").output is pyramid[16]
    shorter = dataclasses.replace(task, stages=3)
    assert max(features(shorter)[1]) == largest_stride(shorter) == 16


@pytest.mark.slow
def test_a_pretrained_backbone_keeps_its_weights_and_normalisation(tmp_path):
    import keras_nlp

    preset = "hf://timm/resnet18.a1_in1k"
    pixels, pyramid = features(Classify(backbone=preset, non_local_after=(2,)))
    keras.Model(pixels, pyramid[32]).save(tmp_path / "model.keras")
    images = np.random.default_rng(0).uniform(0, 255, (1, 64, 64, 3)).astype("float32")
    normalised = (images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    expected = keras_nlp.models.Backbone.from_preset(preset)(normalised.astype("float32"))
    assert_close(hornwork.load(tmp_path / "model.keras")(images), expected, 1e-4)
    with pytest.raises(UserError, match="Did you mean resnet18"):
        features(Classify(backbone="resnet-18"))


def test_pooling_for_transfer_takes_the_roots_of_two_stages():
    pixels, vector = pooled_features(Classify(image_size=8, width=2), "transfer")
    model = randomize(keras.Model(pixels, vector))
    pools = [x for x in model.layers if isinstance(x, keras.layers.GlobalAveragePooling2D)]
    images = 255 * np.abs(normal(2, 8, 8, 3))
    means = np.hstack(keras.Model(pixels, [x.output for x in pools])(images))
    assert means.shape == (2, 4 + 8)
    np.testing.assert_allclose(model(images), np.sqrt(means), atol=0.04)


def save_transformer(family, folder, side):
    """A tiny one with patches of 3, whose normalisation is in Transformers' file."""
    from keras_nlp import models

    if family == "vit":
        network = models.ViTBackbone((side, side, 3), 3, 2, 2, 8, 8)
    else:
        sizes = {"image_shape": (side, side, 3), "position_embedding_shape": (side, side)}
        network = models.DINOV2Backbone(3, 2, 8, 2, 8, num_register_tokens=2, **sizes)
    randomize(network).save_to_preset(folder)
    config = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    (folder / "preprocessor_config.json").write_text(json.dumps(config))
    return models.Backbone.from_preset(str(folder))


@pytest.mark.parametrize("family", ["vit", "dinov2"])
def test_a_vision_transformer_is_keras_nlps_at_its_own_size(family, tmp_path):
    network = save_transformer(family, tmp_path, 12)
    images = np.random.default_rng(0).uniform(0, 255, (2, 12, 12, 3)).astype("float32")
    normalised = ((images / 255 - [0.4, 0.5, 0.6]) / [0.2, 0.3, 0.4]).astype("float32")
    tokens = network(keras.tree.pack_sequence_as(network.input, [normalised])).numpy()
    task = Classify(backbone=tmp_path, image_size=12)
    for pooling, expected in [
        ("flatten", tokens[:, -16:].reshape(2, -1)),
        ("transfer", tokens[:, 0]),
    ]:
        assert_close(keras.Model(*pooled_features(task, pooling))(images), expected, 1e-4)

    (tmp_path / "preprocessor_config.json").unlink()
    with pytest.raises(UserError, match="Give --pixel_mean and --pixel_std"):
        features(task)
    task = dataclasses.replace(task, pixel_mean=(0.4, 0.5, 0.6), pixel_std=(0.2, 0.3, 0.4))
    assert_close(keras.Model(*pooled_features(task, "transfer"))(images), tokens[:, 0], 1e-4)


@pytest.mark.parametrize("size", [(3, 11), (8, 4)])
def test_positions_are_stretched_as_pytorch_does(size):
    torch = pytest.importorskip("torch")

    grid = normal(1, 5, 6, 2)
    expected = torch.nn.functional.interpolate(
        torch.tensor(grid).permute(0, 3, 1, 2), size, mode="bicubic"
    )
    assert_close(resized(keras.ops.array(grid), *size), expected.permute(0, 2, 3, 1).numpy(), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "more", [{}, {"patch_stride": 4, "decoder_stride": 1, "head_first": True, "head_epochs": 1}]
)
def test_a_vision_transformer_segments_at_any_size_and_is_stored_whole(more, tiny_tasks, tmp_path):
    save_transformer("dinov2", tmp_path / "preset", 12)
    flags = {"backbone": tmp_path / "preset", "image_size": 32, "epochs": 1, "freeze_stages": 2}
    flags |= more
    scores = hornwork.train(dataclasses.replace(tiny_tasks["segment"], **flags), tmp_path / "run")
    assert hornwork.evaluate(tmp_path / "run") == pytest.approx(scores, abs=1e-5)
    model = served(tmp_path / "run")
    assert model.serve(np.zeros((1, 70, 9, 3), "uint8")).shape[:3] == (1, 70, 9)


@pytest.mark.slow
def test_dinov2_gives_the_class_token_of_transformers_at_another_size():
    task = Classify(backbone="hf://facebook/dinov2-small", image_size=(56, 84))
    images = np.random.default_rng(0).uniform(0, 255, (2, 56, 84, 3)).astype("float32")
    token = keras.Model(*pooled_features(task, "transfer"))(images)[0, :4]
    assert_close(token, DINOV2_TOKEN, 1e-3)


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ({"pixel_mean": (0.5,)}, "each have one value or three"),
        ({"pixel_mean": (124,), "pixel_std": (58,)}, "Divide by 255"),
        ({"pixel_mean": (0.5,), "pixel_std": (0.5,), "backbone": "resnet"}, "for a preset"),
    ],
)
def test_a_doubtful_normalisation_is_refused(flags, problem):
    with pytest.raises(FlagError, match=problem):
        Classify(**{"backbone": "hf://a/b", **flags})


def test_a_hub_that_does_not_answer_is_not_taken_for_a_missing_file(monkeypatch):
    import huggingface_hub

    offline = mock.Mock(side_effect=huggingface_hub.errors.LocalEntryNotFoundError("offline"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(UserError, match="not on this machine, and the hub cannot be reached"):
        features(Classify(backbone="hf://a/b"))


def test_strides_are_measured_where_a_levels_name_is_off(tmp_path):
    from keras_nlp import models

    each = {f"layerwise_{x}": [1, 1] for x in ("depths", "num_heads", "sr_ratios")}
    sizes = {"layerwise_patch_sizes": [7, 3], "layerwise_strides": [4, 2], "hidden_dims": [4, 4]}
    network = models.MiTBackbone(
        **each, **sizes, num_layers=2, max_drop_path_rate=0.0, image_shape=(32, 32, 3)
    )
    network.save_to_preset(tmp_path)
    _, pyramid = features(
        Classify(backbone=tmp_path, image_size=32, pixel_mean=(0,), pixel_std=(1,))
    )
    assert {stride: x.shape[1] for stride, x in pyramid.items()} == {4: 8, 8: 4}
