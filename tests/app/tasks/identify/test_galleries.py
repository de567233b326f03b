"""Verifying a pair, enrolling people, and turning strangers away."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import hornwork
from hornwork import UserError
from hornwork.tasks.identify import embedding, gallery
from hornwork.tasks.identify.gallery import Gallery
from tests.app.examples import COLOURS
from tests.support import TESTS, integers, normal

RED, GREEN, BLUE = COLOURS


@pytest.fixture
def run(runs):
    return runs("identify")


def test_a_pair_is_verified_at_the_runs_threshold(runs, run, data, command):
    one, same, other = (
        data / f"val/{RED}/<i>0.png",
        data / f"val/{RED}/<i>1.png",
        data / f"val/{BLUE}/<i>0.png",
    )
    first, second = (np.array(x["embedding"]) for x in hornwork.predict(run, [one, same]))
    status, output, _ = command("verify", f"--run_dir={run}", one, same)
    assert (status, json.loads(output)) == (
        0,
        {
            "same": True,
            "similarity": pytest.approx(first @ second),
            "threshold": json.loads((run / "metrics.json").read_text())["threshold"],
        },
    )
    assert not hornwork.verify(run, one, other, threshold=0.9)["same"]
    assert "two images" in command("verify", f"--run_dir={run}", one)[2]
    with pytest.raises(UserError, match="needs a run of identify"):
        hornwork.verify(runs("classify"), one, same)


def test_people_come_and_go_and_are_embedded_once(run, data, command, tmp_path):
    people, query = tmp_path / "people.gallery", data / f"val/{BLUE}/<i>0.png"

    def enrol(*arguments):
        status, output, error = command(
            "enrol", f"--run_dir={run}", f"--gallery={people}", "--json", *arguments
        )
        assert status == 0, error
        return list(json.loads(output).values())

    def look_up(enrolled=people):
        return hornwork.predict(run, query, gallery=enrolled, threshold=0.9)[0]

    assert enrol(data / "train") == [3, 24, 24, 0]
    with mock.patch.object(embedding, "embed", wraps=embedding.embed) as embed:
        assert enrol(data / "train") == [3, 24, 0, 0]
        stored = look_up()
    assert [len(call.args[2]) for call in embed.call_args_list] == [1]
    assert (stored["identity"], stored["unknown"]) == (BLUE, False)
    assert stored["matches"] == [pytest.approx(x) for x in look_up(data / "train")["matches"]]

    assert enrol(f"--remove={BLUE}") == [2, 16, 0, 8]
    stranger = look_up()
    assert (stranger["identity"], stranger["unknown"], len(stranger["matches"])) == (None, True, 2)
    assert enrol("--identity=Zoë, B.", data / f"train/{BLUE}/<i>3.png") == [3, 17, 1, 0]
    assert look_up()["identity"] == "Zoë, B."


def test_a_mistake_leaves_the_gallery_as_it_was(run, data, tmp_path, save):
    people = tmp_path / "people"
    hornwork.enrol(run, people, data / "val")
    before = people.read_bytes()
    for problem, change in {
        "Did you mean": {"remove": BLUE[:-1]},
        "--identity=NAME": {"inputs": data / "train" / RED},
        "Cannot read the image": {"inputs": save("a.png", "x"), "identity": "A", "remove": RED},
    }.items():
        with pytest.raises(UserError, match=problem):
            hornwork.enrol(run, people, **change)
    with pytest.raises(UserError, match="another model"):
        hornwork.enrol(TESTS / "fixtures/version_1/identify", people, data / "train")
    assert people.read_bytes() == before

    Image.new("RGB", (4, 4)).save(photo := tmp_path / "photo.png")
    for path in (photo, shutil.copy(run / "model.keras", tmp_path), save("cut", before[:-99])):
        with pytest.raises(UserError, match="damaged, or is not a gallery"):
            hornwork.enrol(run, path, data / "val")


def test_a_gallery_of_format_version_1_opens_with_its_own_model_only(run, data):
    people, query = TESTS / "fixtures/version_1.gallery", data / f"val/{GREEN}/<i>0.png"
    old_run = TESTS / "fixtures/version_1/identify"
    (record,) = hornwork.predict(old_run, query, gallery=people, threshold=0.5)
    assert record["matches"][0]["identity"] == GREEN
    with pytest.raises(UserError, match="another model"):
        hornwork.predict(run, query, gallery=people)


def test_a_removed_person_is_left_in_no_file(run, data, tmp_path):
    people, link = tmp_path / "people.gallery", tmp_path / "link.gallery"
    hornwork.enrol(run, people, data / "val")
    assert people.stat().st_mode & 0o777 == 0o600
    people.chmod(0o640)
    link.symlink_to(people)
    for killed in ("people.gallery", "others.gallery"):  # What a killed enrol leaves behind.
        (scratch := tmp_path / f".writing-{killed}").mkdir()
        (scratch / killed).write_bytes(people.read_bytes() if killed == people.name else b"")
    hornwork.enrol(run, link, remove=BLUE)
    assert not [x for x in tmp_path.rglob("*") if x.is_file() and BLUE.encode() in x.read_bytes()]
    assert (link.is_symlink(), people.stat().st_mode & 0o777) == (True, 0o640)
    assert (tmp_path / ".writing-others.gallery").exists()


def test_damage_to_an_arrays_header_is_named(tmp_path):
    enrolled = Gallery.of(["a"] * 99, normal(99, 40), ["x"] * 99, ["y"] * 99)
    gallery.write(path := tmp_path / "a.gallery", enrolled, "model")
    whole = path.read_bytes()
    for old, new in [(b"(99, 40)", b"(19, 40)"), (b"(99, 40)", b"(99, 10)"), (b"'<f4'", b"(<f4'")]:
        path.write_bytes(whole.replace(old, new))
        with pytest.raises(UserError, match="is damaged"):
            gallery.read(path, "model")


def test_matches_are_those_of_a_slow_loop():
    owners, vectors = [f"p{x}" for x in integers(12, 60)], normal(64, 5)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    enrolled = Gallery.of(owners, vectors[:60], list(map(str, range(60))), [""] * 60)
    for query, matches in zip(vectors[60:], enrolled.matches(vectors[60:], 4), strict=True):
        nearest = {}
        for row in sorted(range(60), key=lambda x: -vectors[x] @ query):
            nearest.setdefault(owners[row], str(row))
        assert [(x["identity"], x["image"]) for x in matches] == list(nearest.items())[:4]
