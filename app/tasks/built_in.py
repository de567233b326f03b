"""One line for each task, in the order of `hornwork tasks`. Its folder gives it its name.

Type checkers import this. The registry only reads it, since importing a task imports Keras.
"""

# isort: skip_file
from hornwork.tasks.identify import Identify
from hornwork.tasks.classify import Classify
from hornwork.tasks.segment import Segment
from hornwork.tasks.keypoints import Keypoints
from hornwork.tasks.generate import Generate
from hornwork.tasks.translate_images import TranslateImages
from hornwork.tasks.stylize import Stylize
from hornwork.tasks.detect_text import DetectText
from hornwork.tasks.language_model import LanguageModel
from hornwork.tasks.classify_text import ClassifyText
from hornwork.tasks.tag import Tag
from hornwork.tasks.link import Link
from hornwork.tasks.translate import Translate
from hornwork.tasks.regress import Regress
from hornwork.tasks.classify_audio import ClassifyAudio
from hornwork.tasks.recommend_social import RecommendSocial
from hornwork.tasks.recommend_next import RecommendNext
