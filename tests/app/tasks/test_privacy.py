"""What is handed on holds no more of the data than it needs."""

from pathlib import Path

import pytest
import tensorflow as tf

from hornwork.tasks import registry


@pytest.mark.parametrize("name", registry.TASKS)
def test_a_report_names_no_folder(name, runs, tiny_tasks):
    page = (runs(name) / "report.html").read_text(encoding="utf-8")
    assert str(Path(tiny_tasks[name].data).parent) not in page


@pytest.mark.parametrize("name", ["recommend_social", "recommend_next"])
def test_a_recommenders_export_holds_no_table_of_ids(name, runs):
    variables = tf.train.load_checkpoint(str(runs(name) / "saved_model/variables/variables"))
    dtypes = variables.get_variable_to_dtype_map().values()
    assert tf.float32 in dtypes
    assert not [x for x in dtypes if x in (tf.int32, tf.int64)]
