"""Learns to repaint any image in the style of one, given as --style.
Data: DATA/{train,val}/<image>, or DATA/<image> for a seeded split."""

from hornwork.tasks.stylize.task import Stylize as Stylize
