"""Learns embeddings that tell identities apart, unseen ones too, with a margin softmax.
Data: DATA/{train,val}/<identity>/<image>, or DATA/<identity>/<image> for a seeded split.
Or flat folders with a table of labels; or WebDataset, TFRecord or Parquet shards."""

from hornwork.tasks.identify.task import Identify as Identify
