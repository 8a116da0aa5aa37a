"""What a backend implements, and the values that cross between it and the SDK.

The SDK checks every argument and works out every size before a backend sees it. A backend
translates to its vendor's calls, and declares its limits as data.

Seven hooks make a working backend:

- `Backend.target`, `toolchain`, `compile` and `open`, in backend.py
- `Driver.load` and `close`, in driver.py
- `Executable.run`, in executable.py

The others are optional, and have a module for each subject: images, video, dlpack, stacks,
diagnostics, shipping and training. A hook or a capability that a later release adds is off until a
backend claims it.
"""

import os

from anychip._ssh import HOST_OPTIONS, Address, Channel, Connection, Releases, RpcClient
from anychip._support.batching import split_batch
from anychip._support.checks import (
    brief,
    choice,
    choices_for,
    first_line,
    flag,
    integer,
)
from anychip._support.cores import usable_cores
from anychip._support.device_spec import DeviceSpec
from anychip._support.documents import read_document
from anychip._support.files import using_scratch
from anychip._support.frameworks import Framework
from anychip._support.numbers import number, whole_numbers
from anychip._support.plots import check_plot, plotting
from anychip._support.processes import PASSWORD_VARIABLE, running_tool
from anychip._support.progress import progress
from anychip._support.records import structure
from anychip._support.scratch import scratch_folder
from anychip._support.threads import Helpers
from anychip._support.tolerance import mostly_differ, outputs_agree
from anychip._support.trace import is_tracing, span
from anychip._support.triton_guard import check_triton_can_load
from anychip.bundles.bundle import Bundle
from anychip.bundles.manifest import Manifest, Target
from anychip.bundles.tables import Table
from anychip.graphs.graph import FROM_RANGES, IGNORES_PADDING, MODEL_FILE, WEIGHTS_FILE, Graph
from anychip.graphs.quantization.scheme import QuantizationScheme
from anychip.graphs.signature import Signature, TensorSpec
from anychip.graphs.walking import graphs_in, subgraphs
from anychip.hal.analysis import rows_of
from anychip.hal.artifact import Artifact
from anychip.hal.backend import Backend
from anychip.hal.capabilities import Capabilities, Operation, Refused, Resampling, Unsupported
from anychip.hal.commands import compile_flags, print_table, showing_progress
from anychip.hal.dlpack import LiveModule
from anychip.hal.driver import Driver
from anychip.hal.executable import Executable
from anychip.hal.images import Job, Region, Surface
from anychip.hal.shipping import Deployment, Imported
from anychip.hal.stacks import Stack
from anychip.hal.tensors import DeviceTensor, Tensor
from anychip.hal.training import Half, TrainingDevice
from anychip.hal.video import (
    DecodedFrame,
    VideoDecoder,
    VideoEncoder,
    VideoFormat,
    VideoPacket,
    VideoSettings,
)
from anychip.imaging.colour import Format, Rgb, Yuv, in_channels
from anychip.imaging.encoded import Encoded
from anychip.imaging.formats import Codec
from anychip.imaging.geometry import Placement, Size
from anychip.imaging.jpeg_header import JpegHeader, with_jpeg_size
from anychip.imaging.pillow_images import TURNS
from anychip.imaging.pixels import Pixels
from anychip.imaging.recipe import Filter, Preprocess

# Backends load ONNX Runtime after this. Its uploader's thread would hang every forked child's exit.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "FROM_RANGES",
    "HOST_OPTIONS",
    "IGNORES_PADDING",
    "MODEL_FILE",
    "PASSWORD_VARIABLE",
    "TURNS",
    "WEIGHTS_FILE",
    "Address",
    "Artifact",
    "Backend",
    "Bundle",
    "Capabilities",
    "Channel",
    "Codec",
    "Connection",
    "DecodedFrame",
    "Deployment",
    "DeviceSpec",
    "DeviceTensor",
    "Driver",
    "Encoded",
    "Executable",
    "Filter",
    "Format",
    "Framework",
    "Graph",
    "Half",
    "Helpers",
    "Imported",
    "Job",
    "JpegHeader",
    "LiveModule",
    "Manifest",
    "Operation",
    "Pixels",
    "Placement",
    "Preprocess",
    "QuantizationScheme",
    "Refused",
    "Region",
    "Releases",
    "Resampling",
    "Rgb",
    "RpcClient",
    "Signature",
    "Size",
    "Stack",
    "Surface",
    "Table",
    "Target",
    "Tensor",
    "TensorSpec",
    "TrainingDevice",
    "Unsupported",
    "VideoDecoder",
    "VideoEncoder",
    "VideoFormat",
    "VideoPacket",
    "VideoSettings",
    "Yuv",
    "brief",
    "check_plot",
    "check_triton_can_load",
    "choice",
    "choices_for",
    "compile_flags",
    "first_line",
    "flag",
    "graphs_in",
    "in_channels",
    "integer",
    "is_tracing",
    "mostly_differ",
    "number",
    "outputs_agree",
    "plotting",
    "print_table",
    "progress",
    "read_document",
    "rows_of",
    "running_tool",
    "scratch_folder",
    "showing_progress",
    "span",
    "split_batch",
    "structure",
    "subgraphs",
    "usable_cores",
    "using_scratch",
    "whole_numbers",
    "with_jpeg_size",
]
