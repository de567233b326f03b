"""Damaged data is read whole or named, and a small input stays a small job."""

import tarfile
from unittest import mock

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hornwork import UserError
from hornwork.data.formats import yolo
from hornwork.data.images import layouts, shards
from hornwork.data.images.shard_formats import Columns, Parquet, WebDataset
from hornwork.data.tables import numbers, table_files
from hornwork.tasks.shared import whole_images


def test_a_tar_with_a_zeroed_header_is_named(save, tmp_path):
    with tarfile.open(path := tmp_path / "a.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        for name in ("0.png", "0.cls", "1.png", "1.cls", "2.png", "2.cls"):
            archive.add(save(name, "7"), name)
    assert len(list(WebDataset(Columns("", "")).records(path))) == 3
    path.write_bytes((whole := path.read_bytes())[:2048] + bytes(2048) + whole[4096:])
    with pytest.raises(UserError, match=r"a\.tar is damaged.*byte 2,048"):
        list(WebDataset(Columns("", "")).records(path))


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        (["a-00000-of-00003", "a-00002-of-00003"], "a-00001-of-00003"),
        (["a-00000-of-00002.parquet"], "a-00001-of-00002.parquet"),
        (["a-2-of-3.tfrecord", "a-3-of-3.tfrecord"], "a-1-of-3.tfrecord"),
        (["a-0003.tar", "a-0004.tar", "a-0006.tar"], "a-0005.tar"),
        (["train/a-0-of-2.pq", "train/a-1-of-2.pq", "val/a-1-of-2.pq"], "val/a-0-of-2.pq"),
        (["train/a-000.tar", "train/a-002.tar", "val/a-001.tar"], ""),
        (["a-1-of-2.tfrecord", "a-2-of-2.tfrecord"], ""),
        (["2019.tar", "2021.tar", "2024-01.tar", "2024-03.tar"], ""),
    ],
)
def test_a_numbered_set_must_be_whole(names, missing, tmp_path):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    if missing:
        with pytest.raises(UserError, match=f"{missing} is missing"):
            shards.find(tmp_path, layouts.IMAGES)
    else:
        assert sum(len(x or ()) for x in shards.find(tmp_path, layouts.IMAGES)) == len(names)


def test_a_damaged_row_group_is_unpacked_once(tmp_path):
    images = [np.random.default_rng(n).bytes(500) for n in range(200)]
    options = {"use_dictionary": False, "data_page_size": 2000, "write_batch_size": 4}
    pq.write_table(pa.table({"image": images}), path := tmp_path / "a.parquet", **options)
    path.write_bytes((whole := path.read_bytes())[:70_000] + bytes(9000) + whole[79_000:])
    reader = Parquet(Columns("", ""))
    with mock.patch.object(reader, "_unpack", wraps=reader._unpack) as unpack:
        for row in (199, 198):
            with pytest.raises(OSError, match="row group is damaged"):
                reader.read(path, 0, row)
        assert reader.read(path, 0, 3) == images[3]
    assert unpack.call_count == 1


def test_deeply_nested_yaml_is_named(save, tmp_path):
    save("data.yaml", "names: " + "[" * 600 + "]" * 600)
    with pytest.raises(UserError, match=r"data\.yaml must be valid YAML"):
        yolo.dataset(tmp_path)


def test_three_decimals_are_read_in_linear_time(save):
    def cells_parsed(columns):
        names = [f"c{n}" for n in range(columns)]
        path = save("a.csv", ",".join(names) + "\n" + ",".join(["4.125"] * columns) + "\n")
        table = table_files.read_full_table(path, {"--target_column": "c0"}, "")
        with mock.patch.object(numbers, "parse", wraps=numbers.parse) as parse:
            assert {numbers.read_numbers(table, x, "auto")[0] for x in names} == {4.125}
        return parse.call_count

    assert cells_parsed(40) <= 4 * cells_parsed(10)


def test_a_stray_cell_does_not_widen_a_sheet(tmp_path):
    book = openpyxl.Workbook()
    for row in [["a", None, "b"], [1, None, 2], [3, None, 4]]:
        book.active.append(row)
    book.active["XFD2"] = "x"
    book.save(path := tmp_path / "a.xlsx")
    table = table_files.read_full_table(path, {"--target_column": "b"}, "")
    assert (table.header[:3], table.column("b").tolist()) == (["a", "", "b"], ["2", "4"])
    assert table.cells.shape[1] < 200


@pytest.mark.parametrize("shape", [(20, 20), (50, 77), (3, 900)])
def test_a_large_image_goes_in_parts_that_make_up_the_whole(shape, monkeypatch):
    monkeypatch.setattr(whole_images, "_MOST_VALUES", 21 * 600)
    pixels, shapes = np.random.default_rng(0).integers(1, 255, (1, *shape, 3)), set()

    def with_left_neighbour(x):
        shapes.add(x.shape)
        return x + np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 0)])[:, :, :-1]

    whole = np.zeros_like(pixels)
    for region, part in whole_images.in_parts(with_left_neighbour, pixels, 21):
        whole[region] += part
    ((_, height, width, _),) = shapes
    assert height * width <= 600
    np.testing.assert_array_equal(whole, with_left_neighbour(pixels))
