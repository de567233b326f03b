"""Every task's server answers as `predict` does."""

import base64
import csv
import json
import shutil
from pathlib import Path

import pytest

import hornwork
from hornwork.tasks import registry
from tests.app.examples import encoded, noise
from tests.app.serving.servers import client_of, uploads

pytestmark = pytest.mark.slow
TEXTS = {
    **dict.fromkeys(["classify_text", "tag", "language_model"], ("it the <b>", "it")),
    "translate": ["eins zwei", "drei"],
}


def comparable(value):
    """Round the numbers, and replace each picture by its bytes."""
    if isinstance(value, dict):
        return {name: comparable(x) for name, x in value.items() if name != "input"}
    if isinstance(value, list):
        return list(map(comparable, value))
    if isinstance(value, str) and value.startswith("data:image/png"):
        return base64.b64decode(value.partition(",")[2])
    if isinstance(value, str) and value.endswith(".png"):
        return Path(value).read_bytes()
    return pytest.approx(value, abs=1e-5) if isinstance(value, float) else value


def rows_in(task):
    path = Path(task.data)
    path = next(path.glob("*.csv")) if path.is_dir() else path
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))[:3]


@pytest.mark.parametrize("name", registry.TASKS)
def test_the_answer_is_that_of_predict(name, runs, tiny_tasks, save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run, task = runs(name), tiny_tasks[name]
    metadata = json.loads((run / "run.json").read_text(encoding="utf-8"))
    if name in TEXTS:
        inputs = given = TEXTS[name]
    elif name == "generate":
        inputs = given = metadata["class_names"][:2]
    elif name == "recommend_next":
        inputs = given = [metadata["users"][1], "nobody"]
    elif name == "recommend_social":
        given = [metadata["users"][0], metadata["items"][1]]
        inputs = [{task.item_column.upper(): given[1], task.user_column: given[0]}]
    elif name == "link":
        question = (
            next(Path(task.data).glob("[!t]*.json")) if Path(task.data).is_dir() else task.data
        )
        inputs = json.loads(Path(question).read_text(encoding="utf-8"))[:2]
        shutil.copy(Path(question).with_name("tables.json"), tmp_path)
        given = [save("questions.json", json.dumps(inputs))]
    elif name in ("regress", "classify_table"):
        rows = rows_in(task)
        lines = [",".join(rows[0]), *(",".join(f'"{x}"' for x in row.values()) for row in rows)]
        given, inputs = [save("a.csv", "\n".join(lines))], [dict(reversed(x.items())) for x in rows]
    elif name == "classify_audio":
        given, inputs = sorted(Path(task.data).rglob("*.wav"))[:2], None
    else:
        given, inputs = [save(f"{n}.png", encoded(noise(9 + n, 12, 3))) for n in range(2)], None
    with client_of(run) as client:
        request = {"files": uploads(*given)} if inputs is None else {"json": {"inputs": inputs}}
        response = client.post("/predict", **request)
    assert response.status_code == 200, response.text
    served, expected = response.json()["predictions"], hornwork.predict(run, given)
    for record in expected if name in ("regress", "classify_table") else ():
        record["line"] -= 1  # The request has no header.
    assert comparable(served) == comparable(expected)
    assert not any(str(x) in response.text for x in (run, tmp_path, "hornwork-serve"))
    if inputs is None:
        assert [x["input"] for x in served] == [x.name for x in given]
