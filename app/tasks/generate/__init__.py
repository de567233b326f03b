"""Learns to make images like yours with a GAN, of a chosen class if it is --conditional.
Data: DATA/<image>, or DATA/<class>/<image>, or either under DATA/train."""

from hornwork.tasks.generate.task import Generate as Generate
