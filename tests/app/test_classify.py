import dataclasses

import keras
import numpy as np
import pytest

import hornwork
from hornwork import UserError
from hornwork.data.augment import Augmentation
from hornwork.data.hierarchy import read_hierarchy
from hornwork.data.mixing import Mixing
from hornwork.tasks import Classify
from hornwork.tasks.class_tree import ClassTree
from hornwork.training import inference
from tests.app.examples import COLOURS
from tests.support import assert_close

TREE = {"names": ["cat", "dog", "oak, red", "pet"], "parents": [3, 3, -1, -1]}


@pytest.mark.parametrize(
    "text",
    [
        'child,parent\ncat,pet\ndog,pet\n"oak, red",\nfish,pet\n',
        "\ufeffTree;;\r\n\r\nNote;Parent;CHILD\r\nx;pet;cat\r\n;;\r\n; pet ;dog\r\n;;oak, red\r\n",
        "cat\tpet\ndog\tpet\noak, red\n",
    ],
)
def test_a_hierarchy_as_people_save_it(text, tmp_path):
    (tmp_path / "tree.csv").write_text(text, encoding="utf-8", newline="")
    assert read_hierarchy(tmp_path / "tree.csv", TREE["names"][:3]) == TREE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pet,cat\npet,dog", "line 2: 'pet' has two parents"),
        ("cat,pet\ndog,pet\npet,cat", "cycle: cat → pet → cat"),
        ("cat,pet\ndogs,pet", "'dog' is not in .*Did you mean dogs"),
        ("cat,pet\ndog,Pet", "both 'Pet' and 'pet'"),
        ("cat,pet.\ndog,ｐｅｔ", "Spell it one way"),
        ("child,parent\ncat,pet,x", "line 2: more cells"),
        ("cat pet", "header child,parent"),
    ],
)
def test_a_bad_hierarchy_is_explained(text, message, tmp_path):
    (tmp_path / "tree.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_hierarchy(tmp_path / "tree.csv", ["cat", "dog"])


def test_probabilities_multiply_down_the_tree():
    tree = ClassTree({"class_names": TREE["names"][:3], "hierarchy": TREE})
    logits = np.log(np.float32([[1, 3, 2, 8]]))
    assert_close(np.exp(tree.log_probabilities(logits)), np.array([[0.2, 0.6, 0.2]]))


def test_a_run_with_a_hierarchy_and_every_augmentation(tiny_tasks, data, tmp_path):
    red, green, blue = COLOURS
    path = tmp_path / "tree.csv"
    path.write_text(f"{red},warm\n{green},cold\n{blue},cold\n", encoding="utf-8")
    flags = {"rand_augment": 0.1, "cutout": 0.2, "mixup": 0.2, "cutmix": 0.2, "crop_area": 0.5}
    task = dataclasses.replace(tiny_tasks["classify"], hierarchy=path, **flags)
    scores = hornwork.train(task, tmp_path / "run")
    assert scores["semantic_top1"] == scores["top1"] == 1
    path.unlink()
    best = hornwork.predict(tmp_path / "run", data / "val" / blue)[0]["classes"][0]
    assert (best["class"], best["ancestors"]) == (blue, ["cold"])


def test_flip_average_takes_the_mean_of_both_sides_logits():
    pixels = keras.Input((8, 8, 3))
    top_left = keras.Model(pixels, pixels[:, 0, 0])
    image = np.zeros((1, 8, 8, 3), "uint8")
    image[0, 0, 0], image[0, 0, -1] = (2, 0, 0), (0, 4, 0)
    task = Classify(image_size=8, flip_average=True)
    serve = task.serving(top_left, {"class_names": list("abc")})["serve"].function
    assert_close(serve(inference.call, image)[0], np.exp([1, 2, 0]) / np.exp([1, 2, 0]).sum())


@pytest.mark.parametrize("flags", [{"mixup": 1.0}, {"cutmix": 1.0}])
def test_labels_are_mixed_as_their_pixels_are(flags):
    shares = np.eye(3, dtype="float32")[np.arange(12) % 3]
    pixels = np.tile(shares[:, None, None], (1, 64, 64, 1))
    first, again = (Mixing(**flags).mix(pixels, shares, np.random.default_rng(0)) for _ in range(2))
    assert first[1].max(axis=1).min() < 0.9
    assert_close(first[0].mean(axis=(1, 2)), first[1], 0.03)
    assert_close(first, again)


def test_cutout_and_crops_have_the_size_asked_for():
    rng, black = np.random.default_rng(0), np.zeros((32, 20, 20, 3), "float32")
    cut = Mixing(cutout=0.2).mix(black, np.zeros(32), rng)[0]
    assert (cut[..., 0] > 0).sum(axis=(1, 2)).max() == 16
    maps = Augmentation(shift=0, rotate_degrees=0, zoom=0, crop_area=0.25).draw_maps(99, 20, rng)
    corners = maps @ np.array([[-0.5, 19.5], [-0.5, 19.5], [1, 1]])
    assert corners.min() >= -0.5 and corners.max() <= 19.5
    assert 0.25 <= np.linalg.det(maps[..., :2]).min() < 0.3


@pytest.mark.parametrize("backbone", ["convnet", "resnet18", "resnet50", "mobilenet_v2"])
def test_built_in_backbones_take_a_non_local_block(backbone):
    task = Classify(backbone=backbone, image_size=128, blocks=(1,) * 4, non_local_after=(3,))
    pixels, pyramid = task.features()
    assert [pyramid[stride].shape[1] for stride in (4, 8, 16, 32)] == [32, 16, 8, 4]
    assert keras.Model(pixels, pyramid[32]).get_layer("stage3_non_local").output is pyramid[16]
    shorter = dataclasses.replace(task, stages=3)
    assert max(shorter.features()[1]) == shorter.largest_stride == 16


def test_a_pretrained_backbone_keeps_its_weights_and_normalisation(tmp_path):
    import keras_nlp

    preset = "hf://timm/resnet18.a1_in1k"
    pixels, pyramid = Classify(backbone=preset, non_local_after=(2,)).features()
    keras.Model(pixels, pyramid[32]).save(tmp_path / "model.keras")
    images = np.random.default_rng(0).uniform(0, 255, (1, 64, 64, 3)).astype("float32")
    normalised = (images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    expected = keras_nlp.models.Backbone.from_preset(preset)(normalised.astype("float32"))
    assert_close(hornwork.load(tmp_path / "model.keras")(images), expected, 1e-4)
    with pytest.raises(UserError, match="Did you mean resnet18"):
        Classify(backbone="resnet-18").features()


def test_a_vision_transformers_patches_become_a_map(tmp_path):
    import keras_nlp

    network = keras_nlp.models.ViTBackbone((16, 16, 3), 4, 1, 2, 8, 8)
    network.save_to_preset(tmp_path)
    keras_nlp.layers.ViTImageConverter(scale=[0.01] * 3, offset=[-1] * 3).save_to_preset(tmp_path)
    pixels, pyramid = Classify(backbone=tmp_path, image_size=16).features()
    images = np.random.default_rng(0).uniform(0, 255, (1, 16, 16, 3)).astype("float32")
    expected = network(images / 100 - 1)[:, 1:].numpy().reshape(1, 4, 4, 8)
    assert_close(keras.Model(pixels, pyramid[4])(images), expected, 1e-4)
