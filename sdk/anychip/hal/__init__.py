"""What a backend implements, and the values that cross between it and the SDK.

The SDK checks every argument and works out every size before a backend sees it. A backend
translates to its vendor's calls, and declares its limits as data.
"""

from anychip._checks import choice
from anychip.bundle import Bundle
from anychip.colour import Format, Rgb, Yuv, in_channels
from anychip.encoded import PILLOW_ERRORS, Codec, Encoded
from anychip.geometry import Placement, Size
from anychip.graph import MODEL_FILE, WEIGHTS_FILE, Graph
from anychip.hal.backend import Artifact, Backend
from anychip.hal.capabilities import Capabilities, Operation, Resampling, Unsupported
from anychip.hal.driver import Driver, Executable, Job, Surface, Tensor
from anychip.manifest import Target
from anychip.pixels import Pixels
from anychip.recipe import Preprocess
from anychip.spec import DeviceSpec

__all__ = [
    "MODEL_FILE",
    "PILLOW_ERRORS",
    "WEIGHTS_FILE",
    "Artifact",
    "Backend",
    "Bundle",
    "Capabilities",
    "Codec",
    "DeviceSpec",
    "Driver",
    "Encoded",
    "Executable",
    "Format",
    "Graph",
    "Job",
    "Operation",
    "Pixels",
    "Placement",
    "Preprocess",
    "Resampling",
    "Rgb",
    "Size",
    "Surface",
    "Target",
    "Tensor",
    "Unsupported",
    "Yuv",
    "choice",
    "in_channels",
]
