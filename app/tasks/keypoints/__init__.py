"""Finds the keypoints of a person or thing in a given box.
Data: COCO keypoint files DATA/{train,val}.json, or one file for a seeded split, with the images in
DATA/{train,val} or DATA/images. Or an export as YOLO poses or LabelMe points."""

from hornwork.tasks.keypoints.task import Keypoints as Keypoints
