"""Sorts sounds of any rate, length and number of channels into classes. It needs the audio extra.
Data: DATA/{train,val}/<class>/<sound>, or DATA/<class>/<sound> for a seeded split.
Or flat folders with a table of labels."""

from hornwork.tasks.classify_audio.task import ClassifyAudio as ClassifyAudio
