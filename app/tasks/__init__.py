"""The tasks, by name. A task's module imports Keras, so it is imported only when it is used."""

import ast
import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hornwork.errors import UserError
from hornwork.flags.fields import flag
from hornwork.flags.parsing import suggestion
from hornwork.tasks import outside
from hornwork.tasks.base import Endpoint, Task

if TYPE_CHECKING:
    from hornwork.tasks.classify import Classify
    from hornwork.tasks.classify_audio import ClassifyAudio
    from hornwork.tasks.classify_text import ClassifyText
    from hornwork.tasks.detect_text import DetectText
    from hornwork.tasks.generate import Generate
    from hornwork.tasks.identify import Identify
    from hornwork.tasks.keypoints import Keypoints
    from hornwork.tasks.language_model import LanguageModel
    from hornwork.tasks.link import Link
    from hornwork.tasks.recommend_next import RecommendNext
    from hornwork.tasks.recommend_social import RecommendSocial
    from hornwork.tasks.regress import Regress
    from hornwork.tasks.segment import Segment
    from hornwork.tasks.stylize import Stylize
    from hornwork.tasks.tag import Tag
    from hornwork.tasks.translate import Translate
    from hornwork.tasks.translate_images import TranslateImages

# Each name is also the module that holds the class.
TASKS = {
    "identify": "Identify",
    "classify": "Classify",
    "segment": "Segment",
    "keypoints": "Keypoints",
    "generate": "Generate",
    "translate_images": "TranslateImages",
    "stylize": "Stylize",
    "detect_text": "DetectText",
    "language_model": "LanguageModel",
    "classify_text": "ClassifyText",
    "tag": "Tag",
    "link": "Link",
    "translate": "Translate",
    "regress": "Regress",
    "classify_audio": "ClassifyAudio",
    "recommend_social": "RecommendSocial",
    "recommend_next": "RecommendNext",
}

__all__ = [
    "Classify",
    "ClassifyAudio",
    "ClassifyText",
    "DetectText",
    "Endpoint",
    "Generate",
    "Identify",
    "Keypoints",
    "LanguageModel",
    "Link",
    "RecommendNext",
    "RecommendSocial",
    "Regress",
    "Segment",
    "Stylize",
    "Tag",
    "Task",
    "Translate",
    "TranslateImages",
    "flag",
]


def check_name(name: str) -> None:
    if name not in TASKS and ":" not in name:
        known = f"The tasks are {', '.join(TASKS)}; or name your own as package.module:Class."
        raise UserError(f"Unknown task {name!r}.{suggestion(name, TASKS)} {known}")


def find(name: str) -> type[Task]:
    check_name(name)
    if name not in TASKS:
        return outside.find(name)
    return getattr(importlib.import_module(f"{__name__}.{name}"), TASKS[name])


def name_of(task: Task) -> str:
    for name, class_name in TASKS.items():
        if type(task).__name__ == class_name and type(task) is find(name):
            return name
    return outside.admit(type(task))


def summary(name: str) -> str:
    """The docstring of a task's module, read without importing it."""
    source = Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
    return ast.get_docstring(ast.parse(source)) or ""


def __getattr__(class_name: str) -> Any:
    for name, known in TASKS.items():
        if known == class_name:
            return find(name)
    raise AttributeError(f"module {__name__!r} has no attribute {class_name!r}")
