"""Gives each word or character a tag, and finds the spans that the tags spell.
Data: a CoNLL file, or a table of sequences and label strings; or DATA/{train,val}.conll or .csv."""

from hornwork.tasks.tag.task import Tag as Tag
