import io
import json
import re
import shutil
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image
from scipy.io import wavfile
from starlette.testclient import TestClient

import hornwork
from hornwork.serving import jobs, limits, routes
from hornwork.serving.limits import Refusal
from hornwork.tasks import Service
from tests.app.examples import encoded, noise
from tests.app.serving.servers import RUNS, client_of, uploads
from tests.support import TESTS

PNG = encoded(noise(9, 9, 3))
ONE = {"files": [("files", ("a.png", PNG))]}


@pytest.fixture(scope="module")
def images():
    with client_of(TESTS / "fixtures/version_2/classify") as client:
        yield client


@pytest.fixture(scope="module")
def texts():
    with client_of(RUNS / "classify_text") as client:
        yield client


def test_a_text_is_never_a_path(texts, save):
    path = str(save("secret.txt", "one\ntwo\nthree"))
    records = texts.post("/predict", json={"inputs": [path, "gone.csv"]}).json()["predictions"]
    assert [x["input"] for x in records] == [path, "gone.csv"]


def test_an_uploads_name_is_only_a_label(images, tmp_path):
    name = f"{tmp_path}/../<b>.json"
    (record,) = images.post("/predict", files=[("files", (name, PNG))]).json()["predictions"]
    assert record["input"] == name
    assert not list(images.predictor.folder.iterdir())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"{", "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b'["a"]', "Send an object such as"),
        (b'{"inputs": []}', "This run takes"),
        (b'{"inputs": ["a", ["b"]]}', "Input 2 must be a text"),
        (b'{"inputs": ["\\ud800"]}', "unpaired surrogate"),
        (b'{"inputs": [{"other": "a"}]}', "of input 1 is missing"),
    ],
)
def test_a_bad_body_names_its_cause(texts, body, message):
    response = texts.post("/predict", content=body)
    assert (response.status_code, message in response.json()["detail"]) == (400, True)


@pytest.mark.parametrize(
    "content", [b"", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", PNG[:60]]
)
def test_a_bad_file_is_named_as_the_client_named_it(images, content):
    response = images.post("/predict", files=[("files", ("mine.png", content))])
    assert response.status_code == 400
    assert re.fullmatch(r"Cannot read the image mine\.png: [^/]*", response.json()["detail"])
    assert "--" not in response.text


def test_waiting_requests_share_a_batch_and_a_bad_one_fails_alone(images):
    predictor, sizes, may_run = images.predictor, [], threading.Event()
    predict = predictor._predict

    def held(batch):
        may_run.wait()
        sizes.append(len(batch))
        return predict(batch)

    files = [(f"{n}.png", b"bad" if n == 3 else encoded(noise(9, 9 + n, 3))) for n in range(6)]

    def submit(file):
        return predictor.submit(jobs.of_files(predictor.service, [file], predictor.folder))

    alone = [submit(x).result() for x in files if x[1] != b"bad"]
    with mock.patch.object(predictor, "_predict", held):
        futures = list(map(submit, files))
        may_run.set()
        with pytest.raises(Refusal, match=r"3\.png"):
            futures.pop(3).result()
        for future, (expected,) in zip(futures, alone, strict=True):
            (record,) = future.result()
            assert record["input"] == expected["input"]
            assert record["classes"] == [pytest.approx(x, abs=1e-5) for x in expected["classes"]]
    assert max(sizes) >= 3


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "rebound.example:8000"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Origin": "http://127.0.0.1:9000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_other_hosts_and_sites_are_refused(images, headers, status):
    assert images.post("/predict", headers=headers, **ONE).status_code == status


def test_a_token_guards_all_that_tells_of_the_run(images):
    client = TestClient(routes.build(images.predictor, "s3cret"), "http://models.example")
    assert [client.get(x).status_code for x in ("/", "/health", "/openapi.json")] == [200, 200, 401]
    for given, status in [("Bearer s3cret", 200), ("Bearer s3cre", 401), ("s3cret", 401)]:
        assert (
            client.post("/predict", headers={"Authorization": given}, **ONE).status_code == status
        )


def test_another_host_needs_a_token(monkeypatch):
    monkeypatch.delenv("HORNWORK_TOKEN", raising=False)
    with (
        mock.patch("socket.create_server") as listen,
        pytest.raises(hornwork.UserError, match="token"),
    ):
        hornwork.serve(RUNS / "classify_text", host="0.0.0.0")
    listen.assert_not_called()


def test_limits(images, texts, monkeypatch):
    Image.new("1", (8000, 7000)).save(huge := io.BytesIO(), "png")
    too_large = [
        texts.post("/predict", json={"inputs": ["a"] * 1025}),
        texts.post("/predict", json={"inputs": ["a" * 2**21]}),
        texts.post("/predict", content=(b" " * 2**20 for _ in range(3))),
        texts.post("/predict", json={"inputs": ["a" * 200_001]}),
        images.post("/predict", files=ONE["files"] * 65),
        images.post("/predict", files=[("files", ("a.png", huge.getvalue()))]),
    ]
    assert [x.status_code for x in too_large] == [413] * 6
    monkeypatch.setattr(limits, "MAX_REQUESTS", 0)
    assert images.post("/predict", **ONE).status_code == 503
    assert images.get("/health").json() == {"status": "ok"}


def test_the_page_and_the_description_need_no_internet(texts):
    page = texts.get("/")
    assert not re.search("https?:|innerHTML", page.text)
    assert "default-src 'none'" in page.headers["content-security-policy"]
    body = texts.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]
    kinds = body["content"]["application/json"]["schema"]["properties"]["inputs"]["items"]["anyOf"]
    assert [x["type"] for x in kinds] == ["string", "object"]
    assert texts.get("/docs").status_code == 404


def test_rows_are_read_by_name_and_none_is_taken_for_totals():
    with client_of(TESTS / "fixtures/version_2/classify_table") as client:
        names = client.predictor.service.columns
        rows = [dict.fromkeys(names, x) for x in (1, 1, 1, 1, 1, 5)]
        assert len(client.post("/predict", json={"inputs": rows}).json()["predictions"]) == 6
        del rows[0][names[-1]]
        response = client.post("/predict", json={"inputs": rows[:1]})
    assert (response.status_code, f"no column {names[-1]!r}" in response.text) == (400, True)


def test_keys_that_the_run_does_not_read_are_dropped(tmp_path):
    job = jobs.of_json(Service({}, columns=["a b"]), [{"A_b": 1, "c": 2}, {"d": 3}], tmp_path)
    assert json.loads(Path(job.inputs[0]).read_text()) == [{"A_b": 1}, {}]


def test_an_impossible_sampling_rate_is_a_bad_input():
    with client_of(RUNS / "classify_audio") as client:
        for rate in (1, 2**30):
            wavfile.write(file := io.BytesIO(), rate, np.ones(100, "int16"))
            response = client.post("/predict", files=[("files", ("a.wav", file.getvalue()))])
            assert (response.status_code, "sampling rate" in response.text) == (400, True)


def test_a_changed_gallery_counts_at_once(data, tmp_path):
    run, gallery = RUNS / "identify", tmp_path / "people.gallery"
    people = sorted((data / "train").iterdir())
    hornwork.enrol(run, gallery, data / "train")
    request = {"files": uploads(image := min(people[0].iterdir()))}
    with client_of(run, gallery=gallery, threshold=0.9999, top_k=3) as client:

        def ask():
            return client.post("/predict", **request).json()["predictions"][0]

        assert (ask()["identity"], ask()["matches"][0]["image"]) == (people[0].name, image.name)
        hornwork.enrol(run, gallery, remove=people[0].name)
        assert people[0].name not in [x["identity"] for x in [ask(), *ask()["matches"]]]
        hornwork.enrol(run, gallery, remove=[x.name for x in people[1:]])
        assert (ask()["unknown"], ask()["matches"]) == (True, [])
        shutil.move(gallery, tmp_path / "moved")
        response = client.post("/predict", **request)
    assert (response.status_code, str(tmp_path) in response.text) == (503, False)
