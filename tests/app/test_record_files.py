"""Numbers, molecules, sounds and links give the clean result, or a message with the cause."""

import numpy as np
import pytest
import soundfile
from scipy.stats import pearsonr
from sklearn.metrics import r2_score

from hornwork import UserError
from hornwork.data import interactions, molecules, sounds, tables
from hornwork.data.numbers import read_numbers
from hornwork.tasks import RecommendSocial, Regress
from hornwork.tasks.value_scores import value_scores
from tests.app.records import tone


def numbers(path, decimal="auto"):
    return read_numbers(tables.read_whole(path, {"": "x"}, "utf-8"), "x", decimal).tolist()


@pytest.mark.parametrize(
    "content",
    [
        "x,y\n1234.5,a\n-2,a\nNA,a",
        'Sales\n\nx,y\n"1,234.5",a\n\u22122,a\n,a',
        "x;y\n1.234,5;a\n-2,0;a\n#N/A;a",
        "x\ty\n1\u00a0234,5\ta\n-2E0\ta\nnan\ta",
        "x;y\n1'234.5;a\n-2.;a\n?;a",
    ],
)
def test_numbers_as_spreadsheets_write_them(content, save):
    np.testing.assert_equal(numbers(save("a.csv", content)), [1234.5, -2, np.nan])


def test_an_ambiguous_number_goes_by_the_file_or_the_flag(save):
    assert numbers(save("a.csv", "x;y\n1.234;0,5")) == [1234]
    assert numbers(save("a.csv", "x;y\n1,234;0,5")) == [1.234]
    assert numbers(save("a.csv", "x,y\n1.234,1")) == [1.234]
    with pytest.raises(UserError, match=r"line 3: '1\.234' .*--decimal"):
        numbers(path := save("a.csv", "x;y\n7;1\n1.234;1"))
    assert numbers(path, "comma") == [7, 1234]


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "two", "4"],
        ["unknown", "unknown", "unknown", "4"],
        ["$5", "$6", "$5", "$7"],
        ["5%", "6%", "5%", "7%"],
        ["5 kg", "6 kg", "5 kg", "7 kg"],
        ["1.5", "2,5", "1.5", "3"],
        ["1", "2", "1e999", "3"],
    ],
)
def test_a_number_column_is_never_taken_for_a_category(cells, save):
    data = save("a.csv", "x;target\n" + "".join(f"{x};{n}\n" for n, x in enumerate(cells * 2)))
    with pytest.raises(UserError, match=r"line \d: .* in 'x' .*--category_columns"):
        Regress(data=data, validation_every=5).read_training(0)
    facts = Regress(data=data, validation_every=5, category_columns=("X",)).read_training(0)[2]
    assert list(facts["columns"]["categories"]) == ["x"]


def test_statistics_are_of_the_training_rows_alone(save):
    rows = ["0,a,1,Red,0", "1,b,900,blue,70", "2,c,,red,2", "3,d,900,blue,70", "4,e,3,RED,4"]
    data = save("a.csv", "\n".join([",id,x,colour,target", *rows]))
    training, validation, facts = Regress(data=data, validation_every=2).read_training(0)
    assert facts["columns"] == {"numbers": {"x": [2, 1, 1]}, "categories": {"colour": ["red"]}}
    assert facts["target"]["mean"] == 2
    one = np.arcsinh(1)
    vectors = [x.columns.encode(**x.cells) for x in (training, validation)]
    np.testing.assert_allclose(vectors[0], [[-one, 0, 1], [0, 1, 1], [one, 0, 1]], rtol=1e-6)
    np.testing.assert_allclose(vectors[1], [[np.arcsinh(898), 0, 0]] * 2, rtol=1e-6)


def test_scores_equal_those_of_scikit_learn_and_scipy():
    wanted, predicted = np.array([1.0, 2, 4, 8]), np.array([2.0, 2, 3, 6])
    expected = [1.5**0.5, 1, r2_score(wanted, predicted), pearsonr(wanted, predicted)[0]]
    assert list(value_scores(wanted, predicted).values()) == pytest.approx(expected)
    assert value_scores(np.ones(1), np.zeros(1)) == {"rmse": 1, "mae": 1, "r2": 0, "pearson": 0}


def test_a_molecules_graph():
    atoms, bonds = molecules.parse(" CC=O ")
    assert bonds.tolist() == [[0, 1], [1, 2], [1, 0], [2, 1]]
    # Oxygen; one neighbour; no hydrogen; no charge; sp2; not aromatic; in no ring.
    assert np.flatnonzero(atoms[2]).tolist() == [2, 13, 18, 24, 28, 32, 34]


@pytest.mark.parametrize("smiles", ["C(", "CC O", "CCé", "C" * 2001])
def test_a_bad_smiles_is_named_by_its_line(smiles, save):
    data = save("a.csv", f"s,target\nC,1\nO,2\n{smiles},3")
    with pytest.raises(UserError, match=r"line 4: .*SMILES"):
        Regress(data=data, smiles_column="s", validation_every=2).read_training(0)


@pytest.mark.parametrize("rate", [1000, 2000, 44100])
def test_resampling_keeps_a_tone_and_drops_what_is_too_high(rate):
    sound = tone(250, rate, 0.2, 2)
    sound += tone(1800, rate, 0.2) if rate > 4000 else 0
    wave = sounds.resample(sound[None], rate, 0.1, 200)[0].numpy() * np.abs(sound).max()
    np.testing.assert_allclose(wave[:395], tone(250, 2000, 0.2)[:395, 0], atol=1e-4)


def test_bad_sounds_are_named(save, tmp_path):
    with pytest.raises(UserError, match=r"Cannot read the sound .*a\.wav"):
        sounds.decode(save("a.wav", "not a sound"))
    for length, problem in [(0, "no samples"), (6010, "over 600 seconds")]:
        soundfile.write(tmp_path / "b.wav", np.zeros(length), 10)
        with pytest.raises(UserError, match=problem):
            sounds.decode(tmp_path / "b.wav")


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("007 a 2.5\r\n\r\nNA  b 3\r\n", {}),
        ("# made by a script\n007;a;2,5\nNA;b;3", {}),
        ("Ratings\nRating,Item,User,note\n2.5,a,007\n3,b,NA,fine", {}),
        ("a\t007\t99\t2.5\nb\tNA\t99\t3", {"user": "2", "item": "1", "rating": "4"}),
    ],
)
def test_ratings_with_a_header_or_none(content, columns, save):
    task = RecommendSocial(**{f"{name}_column": x for name, x in columns.items()})
    table = task.read_file(save("a.txt", content))
    assert task._names(table).tolist() == [["007", "a"], ["NA", "b"]]
    assert task._values(table).tolist() == [2.5, 3]


@pytest.mark.parametrize(
    ("ratings", "trust", "problem"),
    [
        ("a x 1 9\nb x 2 9\nc x 3 9", "a b", "no header with 'user'"),
        ("who,what,stars\na,x,1\nb,x,2", "a b", "line 1: 'stars' .*--user_column"),
        ("a x 1\nb x\nc x 3", "a b", "line 2: 2 cell"),
        ("a x 1\nb x 2\n1.23E+11 x 3", "a b", "line 3: A spreadsheet has rounded"),
        ("a x 1\nb x 2\nc x 3", "A B", "No user of .* has any rating"),
        ("a x 1\nb x 2\nc x 3", "from,to\na,b", "line 1: .*may be a header"),
        ("a x 1\nb x 2\nc x 3", "a b 1\na c -1", "line 2: The weight is negative"),
    ],
)
def test_what_is_ambiguous_in_ratings_or_links_is_refused(ratings, trust, problem, save):
    task = RecommendSocial(data=save("r.txt", ratings), trust=save("t", trust), validation_every=2)
    with pytest.raises(UserError, match=problem):
        task.read_training(0)


def test_ids_spelled_in_two_ways_stay_apart_with_a_warning(save, capsys):
    table = tables.read_whole(save("a.csv", "user\nAnn\nANN"), {"": "user"}, "utf-8")
    assert interactions.read_ids(table, "user").tolist() == ["Ann", "ANN"]
    assert "has both 'ANN' and 'Ann'" in capsys.readouterr().err


def test_times_are_numbers_or_iso_dates(save):
    def times(*cells):
        table = tables.read_whole(save("a.csv", "\n".join(["t", *cells])), {"": "t"}, "utf-8")
        return interactions.read_times(table, "t", "auto").tolist()

    assert times("9", "10") == [9, 10]
    assert times("1970-01-02", "1970-01-01 01:00:05+01:00") == [86400, 5]
    for date in ("01/02/2024", "01.02.2024", "12.2023"):
        with pytest.raises(UserError, match=r"line 2: .*2024-12-31"):
            times(date)
