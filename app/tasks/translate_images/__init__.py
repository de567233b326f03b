"""Learns to turn images of one kind, A, into another, B, and back, with no pairs.
Data: DATA/{trainA,trainB,testA,testB}/<image>; without the last two, a seeded split."""

from hornwork.tasks.translate_images.task import TranslateImages as TranslateImages
