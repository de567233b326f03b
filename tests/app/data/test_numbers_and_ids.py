"""A table's numbers and ids give the clean result, or a message that names the cause."""

import numpy as np
import pytest

from hornwork import UserError
from hornwork.data.tables import interactions, table_files
from hornwork.data.tables.numbers import read_numbers


def numbers(path, decimal="auto"):
    return read_numbers(
        table_files.read_full_table(path, {"": "x"}, "utf-8"), "x", decimal
    ).tolist()


@pytest.mark.parametrize(
    "content",
    [
        "x,y\n1234.5,a\n-2,a\nNA,a",
        'Sales\n\nx,y\n"1,234.5",a\n\u22122,a\n,a',
        "x;y\n1.234,5;a\n-2,0;a\n#N/A;a",
        "x\ty\n1\u00a0234,5\ta\n-2E0\ta\nnan\ta",
        'x,y\n"$1,234.50",a\n-$2,a\n,a',
        "x;y\n1.234,5 €;a\n-2;a\n-;a",
        "x;y\n123450%;a\n-200 %;a\n;a",
        "x;y\n1'234.5;a\n-2.;a\n?;a",
    ],
)
def test_numbers_as_spreadsheets_write_them(content, save):
    np.testing.assert_equal(numbers(save("a.csv", content)), [1234.5, -2, np.nan])


def test_an_ambiguous_number_goes_by_the_file_or_the_flag(save):
    assert numbers(save("a.csv", "x;y\n1.234;0,5")) == [1234]
    assert numbers(save("a.csv", "x;y\n1,234;0,5")) == [1.234]
    assert numbers(save("a.csv", "x,y\n1.234,1")) == [1.234]
    assert numbers(save("a.csv", 'x,y\n1.200,"0,5"')) == [1200]
    with pytest.raises(UserError, match="--decimal"):
        numbers(save("a.csv", 'x,y,z\n1.200,"0,5",0.5'))
    with pytest.raises(UserError, match=r"line 3: '1\.234' .*--decimal"):
        numbers(path := save("a.csv", "x;y\n7;1\n1.234;1"))
    assert numbers(path, "comma") == [7, 1234]


def test_ids_spelled_in_two_ways_stay_apart_with_a_warning(save, capsys):
    table = table_files.read_full_table(save("a.csv", "user\nAnn\nANN"), {"": "user"}, "utf-8")
    assert interactions.read_ids(table, "user").tolist() == ["Ann", "ANN"]
    assert "has both 'ANN' and 'Ann'" in capsys.readouterr().err
