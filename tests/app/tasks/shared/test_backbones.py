import dataclasses

import keras
import numpy as np
import pytest

import hornwork
from hornwork import UserError
from hornwork.tasks import Classify
from hornwork.tasks.shared.backbone import features, largest_stride
from tests.support import assert_close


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


def test_a_vision_transformers_patches_become_a_map(tmp_path):
    import keras_nlp

    network = keras_nlp.models.ViTBackbone((16, 16, 3), 4, 1, 2, 8, 8)
    network.save_to_preset(tmp_path)
    keras_nlp.layers.ViTImageConverter(scale=[0.01] * 3, offset=[-1] * 3).save_to_preset(tmp_path)
    pixels, pyramid = features(Classify(backbone=tmp_path, image_size=16))
    images = np.random.default_rng(0).uniform(0, 255, (1, 16, 16, 3)).astype("float32")
    expected = network(images / 100 - 1)[:, 1:].numpy().reshape(1, 4, 4, 8)
    assert_close(keras.Model(pixels, pyramid[4])(images), expected, 1e-4)
