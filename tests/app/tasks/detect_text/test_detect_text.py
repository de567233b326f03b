import shutil

import numpy as np
import pytest

import hornwork
from hornwork.tasks import DetectText
from hornwork.tasks.detect_text import text_regions
from hornwork.tasks.detect_text.icdar import Quads, read_quads
from hornwork.tasks.detect_text.text_regions import (
    BAND_MASK,
    CLOSENESS,
    CORE,
    CORE_MASK,
    Detections,
)
from tests.app.examples import assert_serves, predict_images

CLEAN = "1,2,9,2,9,6,1,6,1,000,000; or so\n3,7,8,7,8,9.5,3,9.5,###\n"


def rectangle(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def quads(corners, ignored=()):
    return Quads(np.array(corners, float), np.isin(range(len(corners)), ignored), [])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("9.5", "9.500e+00"),
        "1;2;9;2;9;6;1;6;a,b,c,d,e,f,g,h\n;;;\n3;7;8;7;8;9.5;3;9.5;###;;",
        '1\t2\t9\t2\t9\t6\t1\t6\n3\t7\t8\t7\t8\t9.5\t3\t9.5\t"###"',
        "Receipt\nX1,Y1,X2,Y2,X3,Y3,X4,Y4,Text\n" + CLEAN.replace("###", "Latin,###"),
    ],
)
def test_labels_as_people_save_them(content, tmp_path):
    (path := tmp_path / "a.txt").write_bytes(content.encode())
    read = read_quads(path, "utf-8")
    assert read.corners.tolist() == [rectangle(1, 2, 9, 6), rectangle(3, 7, 8, 9.5)]
    assert read.is_ignored.tolist() == [False, True]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2,9,6,text", "line 3: expected x1,y1"),
        ("1,5;2;9;2;9;6;1;6;text", "line 3: .* point for decimals"),
        ("1,2,9,2,9,6,1,nan,text", "line 3: expected"),
        ("1,2,5,1,9,2,9,6,5,5,1,6,text", "line 3 has more than four corners"),
    ],
)
def test_other_lines_are_refused(line, message, tmp_path):
    (path := tmp_path / "a.txt").write_text(CLEAN + line)
    with pytest.raises(hornwork.UserError, match=f"a.txt, {message}"):
        read_quads(path, "utf-8")


def test_a_target_worked_out_on_paper():
    # The margin is 400 · (1 − 0.5²) / 100 = 3.
    boxes = quads([rectangle(5, 5, 45, 15), rectangle(5, 22, 15, 26)], ignored=[1])
    target = text_regions.draw_target(boxes, 30, 50, shrink_ratio=0.5)
    core, mask = np.zeros((30, 50)), np.full((30, 50), 255)
    core[8:12, 8:42], mask[22:26, 5:15] = 255, 0
    assert target[..., CORE].tolist() == core.tolist()
    assert target[..., CORE_MASK].tolist() == mask.tolist()
    assert np.flatnonzero(target[:, 25, BAND_MASK]).tolist() == list(range(2, 18))
    sixths = [0, 0, 1, 3, 5, 5, 3, 1, 0, 0]
    np.testing.assert_allclose(target[:10, 25, CLOSENESS], np.multiply(sixths, 255 / 6), atol=0.51)


@pytest.mark.parametrize("degrees", [0, 20, -30, 90])
def test_a_long_box_comes_back_from_its_core(degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    corners = np.array(rectangle(-80, -12, 80, 12)) @ [[cos, sin], [-sin, cos]] + 100
    core = text_regions.draw_target(quads([corners]), 200, 200, 0.6)[..., CORE]
    (found,), (score,) = text_regions.find_boxes(0.8 * (core > 0), 0.5, 0.7, 0.6)
    assert np.linalg.norm(found[:, None] - corners, axis=-1).min(axis=0).max() < 2
    assert score == pytest.approx(0.8)
    assert not len(text_regions.find_boxes(0.6 * (core > 0), 0.5, 0.7, 0.6).scores)


def test_a_label_matches_once_and_ignored_ones_do_not_count():
    labels = quads(
        [rectangle(0, 0, 10, 10), rectangle(20, 0, 40, 10), rectangle(50, 0, 60, 10)], [1]
    )
    sides = [(1, 10), (0, 10), (22, 25), (56, 66)]
    found = Detections(np.array([rectangle(x, 0, y, 10) for x, y in sides], float), np.ones(4))
    is_right, counts = text_regions.match(found, labels)
    assert is_right.tolist() == [False, True, False, False]
    assert counts.tolist() == [True, True, False, True]


@pytest.mark.parametrize(("width", "is_right"), [(5, False), (5.1, True)])
def test_a_match_needs_more_than_half(width, is_right):
    found = Detections(np.array([rectangle(0, 0, width, 10)], float), np.ones(1))
    assert text_regions.match(found, quads([rectangle(0, 0, 10, 10)]))[0].tolist() == [is_right]


def test_icdars_names_a_page_without_text_and_a_box_outside_its_page(tiny_tasks, tmp_path):
    data = shutil.copytree(f"{tiny_tasks['detect_text'].data}/val", tmp_path / "data")
    (data / "labels/<i>0.txt").rename(data / "labels/GT_<i>0.TXT")
    (data / "labels/<i>1.txt").write_text("")
    pages = DetectText(data=data).read_validation(
        str(tmp_path / "data/."), {"held_out": ["<i>0", "<i>1"]}
    )
    assert [len(x.corners) for x in pages.summaries] == [2, 0]
    (data / "labels/<i>1.txt").write_text("\n30,2,39,2,39,6,30,6,far")
    with pytest.raises(hornwork.UserError, match=r"1.txt, line 2, is outside .* 22×24"):
        DetectText(data=data, check_files=True).read_training(0)


def test_nothing_found_and_nothing_labeled():
    nothing = text_regions.find_boxes(np.zeros((5, 5)), 0.5, 0.7, 0.6)
    one = Detections(np.array([rectangle(0, 0, 4, 4)], float), np.ones(1))
    assert [x.tolist() for x in text_regions.match(nothing, quads(one.corners))] == [[], []]
    assert [x.tolist() for x in text_regions.match(one, quads(nothing.corners))] == [
        [False],
        [True],
    ]


def boxes_in(maps):
    found = (text_regions.find_boxes(x, 0.5, 0.7, 0.6) for x in maps)
    return [x.corners.astype(float).round(1) for x in found]


def test_the_saved_model_equals_predict(runs, tiny_tasks, tmp_path):
    run, data = runs("detect_text"), tiny_tasks["detect_text"].data
    request, records = predict_images(run, f"{data}/val", tmp_path)
    expected = [[box["corners"] for box in x["boxes"]] for x in records]
    assert_serves(run, request, expected, boxes_in)
