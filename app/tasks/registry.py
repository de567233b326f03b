"""The tasks by name. Each is imported only when it is used."""

import importlib

from hornwork.core.errors import UserError
from hornwork.flags.parsing import suggestion
from hornwork.tasks import outside
from hornwork.tasks.base import Task

# The text of `hornwork tasks`. The class of `detect_text` is `detect_text.task.DetectText`.
TASKS = {
    "identify": (
        "Learns embeddings that distinguish identities, even unseen ones, with a margin softmax. "
        "Data: DATA/{train,val}/<identity>/<image>, or DATA/<identity>/<image> for a seeded "
        "split. Or flat folders with a table of labels; or WebDataset, TFRecord or Parquet "
        "shards."
    ),
    "classify": (
        "Classifies images into a fixed set of classes, which may form a hierarchy. Data: "
        "DATA/{train,val}/<class>/<image>, or DATA/<class>/<image> for a seeded split. Or flat "
        "folders with a table of labels; or WebDataset, TFRecord or Parquet shards."
    ),
    "segment": (
        "Classifies each pixel. Data: DATA/{train,val}/{images,masks}/<name>, or "
        "DATA/{images,masks}/<name> for a seeded split. Or an export as Pascal VOC, CVAT masks, "
        "COCO, LabelMe or YOLO polygons, with its images."
    ),
    "keypoints": (
        "Finds the keypoints of a person or object in a given box. Data: COCO keypoint files "
        "DATA/{train,val}.json, or one file for a seeded split, with the images in "
        "DATA/{train,val} or DATA/images. Or an export as YOLO poses or LabelMe points."
    ),
    "generate": (
        "Trains a GAN to generate images like yours, of a chosen class with --conditional. Data: "
        "DATA/<image>, or DATA/<class>/<image>, or either under DATA/train."
    ),
    "translate_images": (
        "Learns to translate images from domain A to domain B and back, without pairs. Data: "
        "DATA/{trainA,trainB,testA,testB}/<image>; without the last two, a seeded split."
    ),
    "stylize": (
        "Learns to repaint any image in the style of the --style image. Data: "
        "DATA/{train,val}/<image>, or DATA/<image> for a seeded split."
    ),
    "detect_text": (
        "Finds the boxes of text in images. It needs the ocr extra. Data: "
        "DATA/{train,val}/{images,labels}/<name>, or DATA/{images,labels}/<name> for a seeded "
        "split. A label file has x1,y1,x2,y2,x3,y3,x4,y4,text on each line."
    ),
    "language_model": (
        "Predicts the next character or subword with a Transformer-XL, and continues prompts. "
        "Data: a text file, whose end is held out for validation; or DATA/{train,val}.txt. It "
        "needs the nlp extra."
    ),
    "classify_text": (
        "Classifies texts or pairs of texts, optionally by distillation from another run. "
        "Data: a table (CSV, JSON, Parquet, xlsx) with named columns; or DATA/{train,val}.csv "
        "and so on."
    ),
    "tag": (
        "Tags each word or character, and extracts the spans that the tags mark. Data: a "
        "CoNLL file, or a table of sequences and label strings; or DATA/{train,val}.conll or "
        ".csv."
    ),
    "link": (
        "Predicts which tables and columns the SQL for a question needs. Training needs the nlp "
        "extra. Data: Spider's format: DATA/tables.json, and one file of questions or "
        "DATA/{train,dev}.json."
    ),
    "translate": (
        "Translates sentences, offline or simultaneously (wait-k). It needs the nlp extra. Data: "
        "line-aligned files DATA/{train,val}.<source> and .<target>."
    ),
    "regress": (
        "Predicts a number from a row's numbers, dates and categories. Molecules need the "
        "chem extra. Data: a table (CSV, JSON, Parquet or xlsx) with a header; or "
        "DATA/{train,val}.csv and the like."
    ),
    "classify_table": (
        "Predicts a class, with calibrated probabilities, from a row's numbers, dates and "
        "categories. Data: as for regress."
    ),
    "classify_audio": (
        "Classifies audio of any sample rate, length and number of channels. It needs the "
        "audio extra. Data: DATA/{train,val}/<class>/<sound>, or DATA/<class>/<sound> for a "
        "seeded split. Or flat folders with a table of labels."
    ),
    "recommend_social": (
        "Predicts ratings from users' rated items and a trust graph, with optional side "
        "features. Data: DATA/ratings.txt (user, item, rating) and DATA/trust.txt (truster, "
        "trustee), or any tables."
    ),
    "recommend_next": (
        "Recommends each user's next item from their history, and scores candidates for a ranker. "
        "Data: a table of events with a user, an item and a time. Each user's last event is held "
        "out for validation."
    ),
}


def check_name(name: str) -> None:
    if name not in TASKS and ":" not in name:
        choices = f"The tasks are {', '.join(TASKS)}; or name your own as package.module:Class."
        raise UserError(f"Unknown task {name!r}.{suggestion(name, TASKS)} {choices}")


def find(name: str) -> type[Task]:
    check_name(name)
    if name not in TASKS:
        return outside.find(name)
    return getattr(importlib.import_module(f"hornwork.tasks.{name}.task"), _class_name(name))


def name_of(task: Task) -> str:
    for name in TASKS:
        if type(task).__name__ == _class_name(name) and type(task) is find(name):
            return name
    return outside.admit(type(task))


def _class_name(name: str) -> str:
    return name.title().replace("_", "")
