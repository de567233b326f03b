"""Predicts a number from a row's numbers and categories, and from a molecule with the chem extra.
Data: a CSV or TSV file with a header; or DATA/{train,val}.csv and the like."""

from hornwork.tasks.regress.task import Regress as Regress
