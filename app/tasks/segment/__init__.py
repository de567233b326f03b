"""Gives each pixel a class.
Data: DATA/{train,val}/{images,masks}/<name>, or DATA/{images,masks}/<name> for a seeded split.
DATA/classes.txt may name the classes, one on a line."""

from hornwork.tasks.segment.task import Segment as Segment
