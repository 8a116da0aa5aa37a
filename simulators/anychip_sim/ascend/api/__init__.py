"""The functions of `acl`, by subject. Importing a module adds its functions."""

from anychip_sim.ascend.api import (
    aipp,
    buffers,
    callbacks,
    contexts,
    copies,
    descriptors,
    events,
    gears,
    histograms,
    jpeg_codecs,
    model_info,
    models,
    png_decoder,
    util,
    vpc,
)

__all__ = [
    "aipp",
    "buffers",
    "callbacks",
    "contexts",
    "copies",
    "descriptors",
    "events",
    "gears",
    "histograms",
    "jpeg_codecs",
    "model_info",
    "models",
    "png_decoder",
    "util",
    "vpc",
]
