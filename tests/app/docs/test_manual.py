"""The manual's commands and examples run, and the flags and presets that it names exist."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

import hornwork
from hornwork.cli import options
from hornwork.core.console import logger
from hornwork.flags import files
from hornwork.flags.fields import fields_of
from hornwork.searching.options import Search
from hornwork.tasks import registry
from hornwork.training import Runtime
from tests.support import TESTS, code_blocks

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_some_test_runs_every_page_that_has_python():
    here = {"tutorial-command.md", "tutorial-export.md", "command-line.md"}
    in_the_librarys_tests = {"README.md", "tutorial-fit.md", "layers.md", "own-code.md"}
    assert {x.name for x in PAGES if code_blocks(x)} == here | in_the_librarys_tests


@pytest.mark.slow
def test_the_tutorials_run_from_top_to_bottom(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pages = (ROOT / f"docs/tutorial-{x}.md" for x in ("command", "export"))
    text, names = "".join(x.read_text(encoding="utf-8") for x in pages), {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, names)
        for line in re.findall(r"^hornwork (.*runs/tutorial.*)", block, re.MULTILINE):
            status, _, errors = command(*shlex.split(line))
            assert status == 0, errors
    assert json.loads(Path("runs/tutorial/metrics.json").read_text())["top1"] > 0.9
    assert names["best"]["classes"][0, 0] == b"0"
    assert names["probabilities"].shape == (2, 10)
    request = json.loads(Path("request.json").read_text())
    assert request["signature_name"] in names["served"].signatures


@pytest.mark.slow
def test_the_commands_run_from_python(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(data, "faces")
    Image.new("RGB", (9, 9)).save("visitor.jpg")
    names = {}
    exec(code_blocks(ROOT / "docs/command-line.md")[0], names)
    assert "recall_at_1" in names["scores"]
    assert names["model"].count_params()


def test_a_notebook_can_silence_and_redirect_messages(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logger, "handlers", logger.handlers)
    level = logger.level
    try:
        exec(code_blocks(ROOT / "docs/command-line.md")[1], {})
        logger.info("A message.")
        logger.warning("A warning.")
        logger.handlers[0].close()
    finally:
        logger.setLevel(level)
    assert Path("hornwork.log").read_text() == "A warning.\n"
    assert not capsys.readouterr().err


def test_the_readme_links_every_page():
    links = re.findall(r"^\| \[.*\]\(docs/(.*?)\)", PAGES[0].read_text(encoding="utf-8"), re.M)
    assert sorted(links) == sorted(x.name for x in PAGES[1:])


def test_every_flag_and_preset_that_a_page_names_exists():
    commands = [x for name, x in vars(options).items() if name.endswith("Options")]
    known = {
        x.name for x in fields_of(*commands, Search, Runtime, *map(registry.find, registry.TASKS))
    }
    known |= {f"no{x}" for x in known} | {"flagfile", "help", "name", "nproc_per_node"}
    for page in PAGES:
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
