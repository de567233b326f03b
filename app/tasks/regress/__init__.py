"""Predicts a number from a row's numbers, dates and categories. A molecule needs the chem extra.
Data: a table (CSV, JSON, Parquet or xlsx) with a header; or DATA/{train,val}.csv and the like."""

from hornwork.tasks.regress.task import Regress as Regress
