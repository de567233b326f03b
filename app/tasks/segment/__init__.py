"""Gives each pixel a class.
Data: DATA/{train,val}/{images,masks}/<name>, or DATA/{images,masks}/<name> for a seeded split.
Or an export as Pascal VOC, CVAT masks, COCO, LabelMe or YOLO polygons, with its images."""

from hornwork.tasks.segment.task import Segment as Segment
