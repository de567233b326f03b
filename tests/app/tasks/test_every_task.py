"""What every task in the registry does, through the shared runner."""

import csv
import dataclasses
import inspect
import json
import math
import re
import shutil
import typing
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import hornwork
from hornwork import tasks
from hornwork.core.run_directory import Header
from hornwork.flags import files
from hornwork.flags.fields import values_of
from hornwork.tasks import fitting, registry
from hornwork.tasks.base import resolve
from hornwork.training import devices
from tests.app.examples import Page, served, tiny
from tests.support import TESTS, python

every_task = pytest.mark.parametrize("name", registry.TASKS)


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


@every_task
def test_learns_and_writes_the_run_directory(name, runs, tiny_tasks):
    run, task = runs(name), tiny_tasks[name]
    assert {x.name for x in run.glob("[!.]*")} == {
        *("run.flags", "run.json", "metrics.json", "history.csv", "report.html", "model.keras"),
        *("tensorboard", "checkpoints", "saved_model"),
        *(["samples"] if name == "generate" else []),
    }
    scores = read_json(run / "metrics.json")
    assert tiny(name).has_learned(scores), scores
    history = list(csv.DictReader((run / "history.csv").read_text().splitlines()))
    assert [int(row["epoch"]) for row in history] == list(range(1, task.epochs + 1))
    last = {x[4:]: float(value) for x, value in history[-1].items() if x.startswith("val_")}
    assert last == pytest.approx({x: scores[x] for x in last}, abs=1e-5)
    assert all(x.endswith(("_low", "_high", "_baseline")) for x in scores.keys() - last.keys())


def assert_is(value, kind):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if typing.is_typeddict(kind):
        kinds = typing.get_type_hints(kind)
        assert kind.__required_keys__ <= set(value) <= set(kinds)
        for key, item in value.items():
            assert_is(item, kinds[key])
    elif origin in (list, dict):
        assert isinstance(value, origin)
        for item in value.values() if origin is dict else value:
            assert_is(item, arguments[-1])
    elif kind is not typing.Any:
        assert isinstance(value, int | float if kind is float else kind)


@every_task
def test_run_json_holds_what_the_task_declares(name, runs):
    record = read_json(runs(name) / "run.json")
    header = {key: record.pop(key) for key in Header.__required_keys__}
    assert (header["format_version"], header["task"]) == (2, name)
    declared = typing.get_args(typing.get_type_hints(registry.find(name).read_training)["return"])
    assert typing.is_typeddict(declared[-1])
    assert_is(record, declared[-1])


@every_task
def test_a_moved_run_needs_no_training_data(name, runs, tiny_tasks, tmp_path):
    run, data = shutil.copytree(runs(name), tmp_path / "moved"), tiny_tasks[name].data
    scores, flags = read_json(run / "metrics.json"), run / "run.flags"
    flags.write_text(flags.read_text().replace(str(data), str(tmp_path / "gone")))
    assert hornwork.evaluate(run, data, batch_size=5) == pytest.approx(scores, abs=1e-4)
    with pytest.raises(hornwork.UserError, match=r"gone\S* does not exist"):
        hornwork.evaluate(run)


@every_task
def test_the_report_stands_alone_and_keeps_names_as_text(name, runs):
    page = Page(runs(name) / "report.html")
    assert page.links
    assert all(link.startswith("data:image/png") for link in page.links)
    assert not page.tags & {"b", "i", "script"}
    for text in tiny(name).IN_REPORT:
        assert any(text in shown for shown in page.texts)


@every_task
def test_the_manuals_request_fits_the_default_signature(name, runs):
    page = (TESTS.parent / "docs/serving.md").read_text(encoding="utf-8")
    inputs = json.loads(re.search(rf"^\| `{name}` .*`(\{{.*\}})` \|$", page, re.M)[1])["inputs"]
    if name == "regress":
        inputs |= tasks.Regress.molecule_arrays(["CCO"])
    model = served(runs(name))
    signature = model.signatures["serving_default"]
    specs = signature.structured_input_signature[1]
    assert set(inputs) == set(specs)
    outputs = signature(**{key: tf.constant(x, specs[key].dtype) for key, x in inputs.items()})
    assert {len(x) for x in outputs.values()} == {1}
    for function in re.findall(rf"^\| `{name}` \| `(\w+)\(", page, re.M):
        assert function in model.signatures


@every_task
def test_a_tasks_bases_hold_fields_only(name):
    for base in set(registry.find(name).__mro__[1:]) - set(tasks.Task.__mro__):
        members = {key: x for key, x in vars(base).items() if not key.startswith("__")}
        assert not [key for key, x in members.items() if inspect.isroutine(x)], base
        assert not [key for key, x in members.items() if isinstance(x, property)], base


@every_task
def test_paths_mean_the_same_in_any_working_directory(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "preset").mkdir()
    paths = dict.fromkeys(["data", "init_from", "validation_data", "hierarchy", "colors"], "a")
    paths |= dict.fromkeys(["style", "teacher", "schemas", "trust", "user_features"], "a")
    paths |= {"item_features": "a", "gallery": "a", "backbone": "a.keras", "encoder": "preset"}
    default = values_of(registry.find(name)())
    task = registry.find(name)(**{key: x for key, x in paths.items() if key in default})
    expected = {
        key: str(tmp_path / paths[key]) if key in paths else x for key, x in values_of(task).items()
    }
    assert values_of(resolve(task)) == expected
    names_only = type(task)(data="builtin:digits")
    assert resolve(names_only) == names_only


@pytest.mark.parametrize(
    "name",
    [
        x
        for x in registry.TASKS
        if "part" in inspect.signature(registry.find(x).training_batch).parameters
    ],
)
def test_processes_read_only_their_shares_of_one_batch(name, tiny_tasks, monkeypatch):
    task = resolve(dataclasses.replace(tiny_tasks[name], batch_size=8))
    examples, _, metadata = task.read_training(0)
    reading = mock.Mock(wraps=examples.cache.at)
    monkeypatch.setattr(examples.cache, "at", reading)

    def share(process_id, processes):
        active = devices.current()
        active.replicas, active.processes, active.process_id = processes, processes, process_id
        reading.reset_mock()
        with mock.patch.object(devices, "current", return_value=active):
            batch = fitting.batches_of(task, examples, metadata, seed=0).part(1, 0)
        return keras.tree.flatten(batch), reading.call_count

    (whole, count), (first, half), (second, other_half) = share(0, 1), share(0, 2), share(1, 2)
    assert half == other_half == count / 2 > 0
    np.testing.assert_equal(list(map(np.concatenate, zip(first, second, strict=True))), whole)


# An export reads only model.keras, which the test loads. test_command.py exports from each backend.
ONE_AFTER_ANOTHER = """
import json, sys, hornwork.cli, hornwork.commands.new_run
hornwork.commands.new_run.export = lambda run: None
sys.exit(any(map(hornwork.cli.main, json.loads(sys.argv[1]))))
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_the_command_on_other_backends_devices_and_precisions(backend, tiny_tasks, tmp_path):
    variants = {x: tiny(x).VARIANT for x in registry.TASKS if hasattr(tiny(x), "VARIANT")}
    chosen = {name: flags for name, (own, flags) in variants.items() if own == backend}
    names = sorted(chosen, key=lambda x: "--devices=2" not in chosen[x])  # Those are set up once.

    def command(name):
        values = {"task": name, **values_of(tiny_tasks[name]), "epochs": 1, "repeats": 1}
        values |= {"run_dir": tmp_path / name, "json": True}
        return ["train", *files.render(values).splitlines(), *chosen[name]]

    commands = json.dumps(list(map(command, names)))
    lines = python("-c", ONE_AFTER_ANOTHER, commands, backend=backend).stdout.splitlines()
    assert names
    for name, scores in zip(names, map(json.loads, lines), strict=True):
        assert all(map(math.isfinite, scores.values())), name
        # In images, rounding moves single pixels over a threshold.
        tolerance = {"abs": 0.02} if hasattr(tiny_tasks[name], "image_size") else {"rel": 1e-3}
        assert hornwork.evaluate(tmp_path / name) == pytest.approx(scores, **tolerance), name


@every_task
def test_check_shows_examples_and_keeps_names_as_text(name, tiny_tasks, tmp_path):
    path = hornwork.check(tiny_tasks[name], tmp_path / "check.html")
    html = path.read_text(encoding="utf-8")
    shown = html.partition(" examples</h2>")[2]
    assert re.search('<img|<td>|class="passage"', shown)
    assert not re.search("<(i|b|script)>", html)
    assert str(tiny_tasks[name].data) not in html
    assert list(tmp_path.iterdir()) == [path]
