"""Help texts."""

import textwrap
from collections.abc import Sequence
from dataclasses import Field

from hornwork.flags import files, parsing
from hornwork.tasks import registry

HELP_FLAGS = ("--help", "-h", "-help", "--helpfull")

OVERVIEW = """\
Hornwork trains, evaluates and exports Keras models on your own files.

  hornwork train    --preset=digits                      built-in data, no download
  hornwork check    --task=TASK --data=PATH              show how the data is read
  hornwork train    --task=TASK --data=DIR [--run_dir=RUN] [--preset=NAME] [--flagfile=FILE] ...
  hornwork train    --run_dir=RUN --resume               resume from the latest checkpoint
  hornwork evaluate --run_dir=RUN [--data=PATH] [--output=FILE.csv] [--json]
  hornwork predict  --run_dir=RUN [--output=PATH] INPUT...
  hornwork serve    --run_dir=RUN [--gallery=FILE] [--host=127.0.0.1] [--port=8000]
  hornwork enrol    --run_dir=RUN --gallery=FILE [--identity=NAME] [--remove=NAME] INPUT...
  hornwork verify   --run_dir=RUN IMAGE IMAGE            test for the same identity
  hornwork export   --run_dir=RUN [--format=saved_model|onnx|litert]
  hornwork search   --data=DIR --run_dir=DIR [--max_flops=N] [--trials=N] ...
  hornwork tasks                                         tasks, their presets and their data

`hornwork COMMAND --help` lists a command's flags. Add --task or --run_dir to see a task's too."""


def wants_help(arguments: Sequence[str]) -> bool:
    return any(argument in HELP_FLAGS for argument in arguments)


def show_flags(command: str, fields: Sequence[Field], footer: str = "") -> None:
    print(f"Flags of `hornwork {command}`, with their defaults:\n\n{parsing.describe(fields)}")
    if footer:
        print(f"\n{footer}")


def list_tasks(arguments: Sequence[str]) -> None:
    parsing.reject_positional([x for x in arguments if x not in HELP_FLAGS])
    for name, summary in registry.TASKS.items():
        print(name)
        print(textwrap.indent(textwrap.fill(summary, 96, break_on_hyphens=False), "    "))
        for preset, path in files.PRESETS.items():
            if f"--task={name}" in files.read(path):
                title = path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
                print(f"    --preset={preset}: {title}")
        print()
