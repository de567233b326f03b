"""Translates sentences, whole or while they are still coming in. It needs the nlp extra.
Data: DATA/{train,val}.<source> and .<target>, with lines that translate each other."""

from hornwork.tasks.translate.task import Translate as Translate
