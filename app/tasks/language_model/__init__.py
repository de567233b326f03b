"""Predicts the next character or subword with a Transformer-XL, and continues prompts.
Data: a text file, whose end validates; or DATA/{train,val}.txt. It needs the nlp extra."""

from hornwork.tasks.language_model.task import LanguageModel as LanguageModel
