from .base import Defaults, Endpoint, Evaluation, ExportSpec, Service, Task, TrainingSetup, Uploads
from .classify.task import Classify
from .classify_audio.task import ClassifyAudio
from .classify_table.task import ClassifyTable
from .classify_text.task import ClassifyText
from .detect_text.task import DetectText
from .generate.task import Generate
from .identify.task import Identify
from .keypoints.task import Keypoints
from .language_model.task import LanguageModel
from .link.task import Link
from .public import BatchSampler, Headline, Outputs, Section, flag
from .recommend_next.task import RecommendNext
from .recommend_social.task import RecommendSocial
from .regress.task import Regress
from .segment.task import Segment
from .stylize.task import Stylize
from .tag.task import Tag
from .translate.task import Translate
from .translate_images.task import TranslateImages

__all__ = [
    "BatchSampler",
    "Classify",
    "ClassifyAudio",
    "ClassifyTable",
    "ClassifyText",
    "Defaults",
    "DetectText",
    "Endpoint",
    "Evaluation",
    "ExportSpec",
    "Generate",
    "Headline",
    "Identify",
    "Keypoints",
    "LanguageModel",
    "Link",
    "Outputs",
    "RecommendNext",
    "RecommendSocial",
    "Regress",
    "Section",
    "Segment",
    "Service",
    "Stylize",
    "Tag",
    "Task",
    "TrainingSetup",
    "Translate",
    "TranslateImages",
    "Uploads",
    "flag",
]
