"""Sorts texts, or pairs of texts, into classes; alone, or as the student of another run.
Data: a table (CSV, JSON, Parquet, xlsx) with named columns; or DATA/{train,val}.csv and so on."""

from hornwork.tasks.classify_text.task import ClassifyText as ClassifyText
