import dataclasses

import numpy as np
import pytest
from scipy.stats import pearsonr
from sklearn.metrics import r2_score
from sklearn.preprocessing import QuantileTransformer

import hornwork
from hornwork import UserError
from hornwork.flags import files, parsing
from hornwork.flags.fields import fields_of
from hornwork.models.tabular.periodic import PeriodicEmbedding
from hornwork.tasks import Regress
from hornwork.tasks.shared import molecules
from hornwork.tasks.shared.scores import value_scores
from tests.app.examples import served, write


def test_rows_are_predicted_in_the_targets_units_as_the_saved_model_does(runs, tmp_path):
    table = "Tissue;expr_b;EXPR A;mut_<i>;mut_a;drug\nBLÉ;0;0,5;0;1;CCO\nnew;0;NA;0;0;C\n"
    run = runs("regress")
    found = hornwork.predict(run, write(tmp_path / "new.csv", table))
    assert [x["line"] for x in found] == [2, 3]
    predictions, model = [x["prediction"] for x in found], served(run)
    assert predictions[0] == pytest.approx(1000 + 10 - 10 + 10 + 2.5, abs=3)
    assert model.number_columns().numpy().tolist() == [b"mut_a", b"mut_<i>", b"expr_a", b"expr_b"]
    numbers, graphs = [[1, 0, 0.5, 0], [0, 0, np.nan, 0]], Regress.molecule_arrays(["CCO", "C"])
    answer = model.serve(np.array(numbers), [["blé"], ["other"]], *graphs.values())
    np.testing.assert_allclose(answer, predictions, atol=1e-3)
    with pytest.raises(UserError, match="has no column 'mut_<i>'"):
        hornwork.predict(run, write(tmp_path / "few.csv", "drug,mut_a\nC,1"))


def test_each_group_has_an_encoder_of_its_own_columns(runs):
    model = hornwork.load(runs("regress"))
    widths = [model.get_layer(f"group{n}_1").kernel.shape[0] for n in (1, 2, 3)]
    assert widths == [2, 2 + 1, 3]  # One expression has gaps, and there are three tissues.


def test_the_target_cannot_come_in_through_an_earlier_runs_features(runs, tiny_tasks):
    changes = {"init_from": runs("regress"), "target_column": "expr_b"}
    with pytest.raises(UserError, match="reads 'expr_b', which is not a feature"):
        dataclasses.replace(tiny_tasks["regress"], **changes).read_training(0)


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "two", "4"],
        ["unknown", "unknown", "unknown", "4"],
        ["$5", "$6", "€5", "$7"],
        ["5%", "6%", "5", "7%"],
        ["5 kg", "6 kg", "5 kg", "7 kg"],
        ["1.5", "2,5", "1.5", "3"],
        ["1", "2", "1e999", "3"],
    ],
)
def test_a_number_column_is_never_taken_for_a_category(cells, save):
    data = save("a.csv", "x;target\n" + "".join(f"{x};{n}\n" for n, x in enumerate(cells * 2)))
    with pytest.raises(UserError, match=r"line \d: .* in 'x' .*--category_columns"):
        Regress(data=data, validation_every=5).read_training(0)
    metadata = Regress(data=data, validation_every=5, category_columns=("X",)).read_training(0)[2]
    assert list(metadata["columns"]["categories"]) == ["x"]


def test_statistics_are_of_the_training_rows_alone(save):
    rows = ["0,a,1,Red,0", "1,b,900,blue,70", "2,c,,red,2", "3,d,900,blue,70", "4,e,3,RED,4"]
    data = save("a.csv", "\n".join([",id,x,colour,target", *rows]))
    task = Regress(data=data, validation_every=2, number_scale="standard")
    training, validation, metadata = task.read_training(0)
    assert metadata["columns"] == {"numbers": {"x": [2, 1, 1]}, "categories": {"colour": ["red"]}}
    assert metadata["target"]["mean"] == 2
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


@pytest.mark.parametrize("given", ['"Size, m2",y', "size, m2,y", "y,Size,m2", '"size, m2"'])
def test_a_column_with_a_comma_is_ignored_and_stored_so(given, save):
    data = save(
        "a.csv", 'x,"Size, m2",y,target\n' + "".join(f"{n},{n},{n},{n}\n" for n in range(5))
    )
    values = parsing.parse([f"--ignore_columns={given}"], fields_of(Regress))[0]
    stored = files.read(save("run.flags", files.render(values)))
    assert parsing.parse(stored, fields_of(Regress))[0] == values
    metadata = Regress(data=data, **values).read_training(0)[2]
    assert list(metadata["columns"]["numbers"]) == (["x"] if "y" in given else ["x", "y"])


def test_a_periodic_embedding_on_paper():
    layer = PeriodicEmbedding(2, 1.0)
    x = np.float32([[0.3, -1.2]])
    found = layer(x)
    frequencies, kernel, _ = layer.get_weights()
    angles = 2 * np.pi * x[0, :, None] * frequencies
    each = [np.r_[np.cos(a), np.sin(a)] @ k for a, k in zip(angles, kernel, strict=True)]
    np.testing.assert_allclose(found[0], np.maximum(np.concatenate(each), 0), atol=1e-5)


def test_quantiles_give_the_normal_scores_of_scikit_learn(save):
    values = np.random.default_rng(0).lognormal(size=2000)
    data = save("a.csv", "x,target\n" + "".join(f"{x},{n}\n" for n, x in enumerate(values)))
    training = Regress(data=data, number_scale="quantiles").read_training(0)[0]
    peer = QuantileTransformer(output_distribution="normal").fit(training.cells["numbers"])
    probes = np.c_[[0.3, 1, 2.5]]
    np.testing.assert_allclose(training.columns.encode(probes), peer.transform(probes), atol=0.02)
    gap, far = training.columns.encode(np.c_[[np.nan, 1e9]]).numpy()[:, 0]
    assert (gap, far) == pytest.approx((0, 2.886), abs=1e-3)
