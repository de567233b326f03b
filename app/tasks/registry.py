"""The tasks by name. Each is imported only when it is used."""

import importlib

from hornwork.core.errors import UserError
from hornwork.flags.parsing import suggestion
from hornwork.tasks import outside
from hornwork.tasks.base import Task

# What `hornwork tasks` says of each. The class of `detect_text` is `detect_text.task.DetectText`.
TASKS = {
    "identify": (
        "Learns embeddings that tell identities apart, unseen ones too, with a margin softmax. "
        "Data: DATA/{train,val}/<identity>/<image>, or DATA/<identity>/<image> for a seeded "
        "split. Or flat folders with a table of labels; or WebDataset, TFRecord or Parquet "
        "shards."
    ),
    "classify": (
        "Sorts images into a fixed set of classes, which may form a tree. Data: "
        "DATA/{train,val}/<class>/<image>, or DATA/<class>/<image> for a seeded split. Or flat "
        "folders with a table of labels; or WebDataset, TFRecord or Parquet shards."
    ),
    "segment": (
        "Gives each pixel a class. Data: DATA/{train,val}/{images,masks}/<name>, or "
        "DATA/{images,masks}/<name> for a seeded split. Or an export as Pascal VOC, CVAT masks, "
        "COCO, LabelMe or YOLO polygons, with its images."
    ),
    "keypoints": (
        "Finds the keypoints of a person or thing in a given box. Data: COCO keypoint files "
        "DATA/{train,val}.json, or one file for a seeded split, with the images in "
        "DATA/{train,val} or DATA/images. Or an export as YOLO poses or LabelMe points."
    ),
    "generate": (
        "Learns to make images like yours with a GAN, of a chosen class if it is --conditional. "
        "Data: DATA/<image>, or DATA/<class>/<image>, or either under DATA/train."
    ),
    "translate_images": (
        "Learns to turn images of one kind, A, into another, B, and back, with no pairs. Data: "
        "DATA/{trainA,trainB,testA,testB}/<image>; without the last two, a seeded split."
    ),
    "stylize": (
        "Learns to repaint any image in the style of one, given as --style. Data: "
        "DATA/{train,val}/<image>, or DATA/<image> for a seeded split."
    ),
    "detect_text": (
        "Finds the boxes of text in images. It needs the ocr extra. Data: "
        "DATA/{train,val}/{images,labels}/<name>, or DATA/{images,labels}/<name> for a seeded "
        "split. A label file has x1,y1,x2,y2,x3,y3,x4,y4,text on each line."
    ),
    "language_model": (
        "Predicts the next character or subword with a Transformer-XL, and continues prompts. "
        "Data: a text file, whose end validates; or DATA/{train,val}.txt. It needs the nlp "
        "extra."
    ),
    "classify_text": (
        "Sorts texts, or pairs of texts, into classes; alone, or as the student of another run. "
        "Data: a table (CSV, JSON, Parquet, xlsx) with named columns; or DATA/{train,val}.csv "
        "and so on."
    ),
    "tag": (
        "Gives each word or character a tag, and finds the spans that the tags spell. Data: a "
        "CoNLL file, or a table of sequences and label strings; or DATA/{train,val}.conll or "
        ".csv."
    ),
    "link": (
        "Says which tables and columns the SQL for a question needs. Training needs the nlp "
        "extra. Data: Spider's format: DATA/tables.json, and one file of questions or "
        "DATA/{train,dev}.json."
    ),
    "translate": (
        "Translates sentences, whole or while they are still coming in. It needs the nlp extra. "
        "Data: DATA/{train,val}.<source> and .<target>, with lines that translate each other."
    ),
    "regress": (
        "Predicts a number from a row's numbers, dates and categories. A molecule needs the "
        "chem extra. Data: a table (CSV, JSON, Parquet or xlsx) with a header; or "
        "DATA/{train,val}.csv and the like."
    ),
    "classify_audio": (
        "Sorts sounds of any rate, length and number of channels into classes. It needs the "
        "audio extra. Data: DATA/{train,val}/<class>/<sound>, or DATA/<class>/<sound> for a "
        "seeded split. Or flat folders with a table of labels."
    ),
    "recommend_social": (
        "Predicts ratings from users' items and from whom they trust, with optional side "
        "features. Data: DATA/ratings.txt (user, item, rating) and DATA/trust.txt (truster, "
        "trustee), or any tables."
    ),
    "recommend_next": (
        "Recommends each user's next item from their history, and scores candidates for a "
        "ranker. Data: a table of events with a user, an item and a time. Each user's last "
        "validates."
    ),
}


def check_name(name: str) -> None:
    if name not in TASKS and ":" not in name:
        known = f"The tasks are {', '.join(TASKS)}; or name your own as package.module:Class."
        raise UserError(f"Unknown task {name!r}.{suggestion(name, TASKS)} {known}")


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
