"""What the manual says of the command and of serving is so."""

import re
import shlex
import shutil

import pytest
from PIL import Image

import hornwork
from hornwork.cli import options
from hornwork.flags import files
from hornwork.flags.fields import fields_of
from hornwork.searching.options import Search
from hornwork.tasks import registry
from hornwork.training import Runtime
from tests.support import TESTS, code_blocks

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.slow
def test_the_pages_python_runs(data, tmp_path, monkeypatch):
    """The library's tests run that of the other pages."""
    pages = ["command-line.md", "serving.md", "own-code.md"]
    others = ["README.md", "layers.md", "losses.md", "training.md"]
    assert {x.name for x in PAGES if code_blocks(x)} == {*pages, *others}
    monkeypatch.chdir(tmp_path)
    shutil.copytree(data, "faces")
    Image.new("RGB", (9, 9)).save("visitor.jpg")
    names = {}
    exec("\n".join(x for page in pages for x in code_blocks(ROOT / "docs" / page)), names)
    assert names["embeddings"].shape == (2, 128)
    assert hornwork.load("mine.keras").count_params()


def test_every_flag_and_preset_that_a_page_names_exists():
    commands = [x for name, x in vars(options).items() if name.endswith("Options")]
    known = {
        x.name for x in fields_of(*commands, Search, Runtime, *map(registry.find, registry.TASKS))
    }
    known |= {f"no{x}" for x in known} | {"flagfile", "help", "name", "nproc_per_node"}
    for page in (x for x in PAGES if x.name != "performance.md"):
        text = page.read_text(encoding="utf-8")
        assert set(re.findall(r"(?<![\w-])--([a-z_]\w+)", text)) <= known, page
        assert set(re.findall(r"--preset=([a-z]\w+)", text)) <= set(files.PRESETS), page


def test_the_pages_training_commands_parse(command, monkeypatch):
    monkeypatch.setattr(hornwork, "train", lambda *_, **__: {}, raising=False)
    monkeypatch.setattr("hornwork.cli.early_checks.check_data", lambda *_: None)
    monkeypatch.syspath_prepend(ROOT)
    scripts = "".join(x for page in PAGES for x in code_blocks(page, "sh")).replace("\\\n", "")
    lines = re.findall(r"^hornwork (train +--(?:task|preset).*)", scripts, re.MULTILINE)
    lines = [x for x in lines if "--backend" not in x]
    assert len(lines) > 5
    for line in lines:
        assert command(*shlex.split(line, comments=True)) == (0, "", ""), line
