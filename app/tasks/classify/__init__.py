"""Sorts images into a fixed set of classes, which may form a tree.
Data: DATA/{train,val}/<class>/<image>, or DATA/<class>/<image> for a seeded split.
Or flat folders with a table of labels; or WebDataset, TFRecord or Parquet shards."""

from hornwork.tasks.classify.task import Classify as Classify
