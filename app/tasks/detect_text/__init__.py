"""Finds the boxes of text in images. It needs the ocr extra.
Data: DATA/{train,val}/{images,labels}/<name>, or DATA/{images,labels}/<name> for a seeded split.
A label file has x1,y1,x2,y2,x3,y3,x4,y4,text on each line."""

from hornwork.tasks.detect_text.task import DetectText as DetectText
