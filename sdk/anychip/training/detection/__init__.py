"""Datasets of labelled boxes, and the way from a detector's outputs to its score."""

from anychip.training.detection.coco import read_coco
from anychip.training.detection.dataset import DetectionData, LabelledImage
from anychip.training.detection.scoring import Postprocess, score_detector
from anychip.training.detection.voc import read_voc
from anychip.training.detection.yolo import read_yolo

__all__ = [
    "DetectionData",
    "LabelledImage",
    "Postprocess",
    "read_coco",
    "read_voc",
    "read_yolo",
    "score_detector",
]
