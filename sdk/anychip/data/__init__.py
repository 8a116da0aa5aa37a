"""Depth-aware video panoptic data, in deeplab2's TFRecords. Importing this loads no framework."""

from anychip.data.conversion import Conversion, convert_dvps
from anychip.data.inspection import Inspection, inspect_dvps
from anychip.data.picture import draw_sample
from anychip.data.reader import DvpsData, read_dvps
from anychip.data.sample import Sample

__all__ = [
    "Conversion",
    "DvpsData",
    "Inspection",
    "Sample",
    "convert_dvps",
    "draw_sample",
    "inspect_dvps",
    "read_dvps",
]
