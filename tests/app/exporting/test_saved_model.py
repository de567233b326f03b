import shutil

import pytest

import hornwork
from hornwork.exporting import saved_model


def test_a_wrong_export_is_refused_and_the_old_one_kept(runs, tmp_path, monkeypatch):
    run = shutil.copytree(runs("identify"), tmp_path / "run")
    before = (run / "saved_model/saved_model.pb").read_bytes()
    write = saved_model.write

    def write_negated(endpoints, path):
        serve = endpoints["serve"]
        negated = serve._replace(function=lambda *x: -serve.function(*x))
        write({**endpoints, "serve": negated}, path)

    monkeypatch.setattr(saved_model, "write", write_negated)
    with pytest.raises(hornwork.UserError, match="differs from the Keras model"):
        hornwork.export(run)
    assert (run / "saved_model/saved_model.pb").read_bytes() == before
