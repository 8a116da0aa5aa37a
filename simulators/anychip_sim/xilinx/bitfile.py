"""The simulated bitfile: a line of text, then a zip of design.json and its arrays.

A real one starts with a short binary length. PYNQ reads the text as a length past the header's
fields, and gives up before it touches the FPGA.
"""

import io
import json
import math
import tokenize
import zipfile
import zlib
from typing import Any

import attrs
import numpy as np

from anychip_sim.stored import check_types
from anychip_sim.xilinx.design import Design

MAGIC = b"ANYCHIP SIMULATED BITFILE: no synthesis made it, and no FPGA can load it.\n"
FORMAT_VERSION = 2
_MOST_BYTES = 1 << 30  # A Zynq's whole on-chip memory is under 10 MB.
_MOST_VALUES = 1 << 27  # in one frame of a tensor
_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),  # from the zip
    *(SyntaxError, tokenize.TokenError),  # from an array's header
    *(ArithmeticError, LookupError, TypeError, ValueError),  # from design.json's keys
)


def write(design: Design) -> bytes:
    data = io.BytesIO(MAGIC)
    data.seek(0, io.SEEK_END)
    with zipfile.ZipFile(data, "a") as archive:

        def add(name: str, content: bytes) -> str:
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
            return name

        def store_array(array: Any) -> dict[str, str]:
            content = io.BytesIO()
            np.save(content, array)
            return {"array": add(f"{len(archive.namelist())}.npy", content.getvalue())}

        fields = {"format_version": FORMAT_VERSION, **attrs.asdict(design)}
        add("design.json", json.dumps(fields, default=store_array).encode())
    return data.getvalue()


def read(data: bytes) -> Design:
    """Raises ValueError with what is wrong."""
    if not data.startswith(MAGIC):
        raise ValueError(
            "it is not a simulated bitfile, and the simulator cannot run a real one. "
            "Compile the model with --backend xilinx-sim"
        )
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MOST_BYTES:
                raise ValueError(f"it unpacks to over {_MOST_BYTES:,} bytes")

            def load_array(fields: dict[str, Any]) -> Any:
                if fields.keys() != {"array"}:
                    return fields
                array = _array(archive.read(fields["array"]))
                if array.dtype.kind not in "biuf" or np.isnan(array).any():
                    raise ValueError(f"{fields['array']} does not hold numbers")
                return array

            fields = json.loads(archive.read("design.json"), object_hook=load_array)
        if not isinstance(fields, dict):
            raise ValueError("design.json holds no keys")
        version = fields.pop("format_version")
        if version == 1:  # It had one stream each way.
            fields |= {"inputs": [fields.pop("input")], "outputs": [fields.pop("output")]}
        if version <= FORMAT_VERSION:
            return _check_design(Design.from_dict(fields))
    except _CORRUPTION_ERRORS as error:
        raise damaged(error) from error
    raise ValueError("it comes from a newer release. Upgrade anychip")


def damaged(cause: Exception) -> ValueError:
    return ValueError(f"it is damaged ({cause}). Compile it again")


def _array(data: bytes) -> Any:
    """NumPy would allocate whatever the header claims before it read a value."""
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if math.prod(shape) * dtype.itemsize > len(data):
        raise ValueError(f"an array of shape {list(shape)} has only {len(data):,} bytes")
    return np.load(io.BytesIO(data), allow_pickle=False)


def _check_design(design: Design) -> Design:
    check_types(design)
    if not (design.inputs and design.outputs):
        raise ValueError("it lacks an input or an output")
    shapes = [stream.shape for stream in design.inputs + design.outputs]
    for shape in shapes + [layer.shape for layer in design.layers]:
        if min(shape, default=1) < 1 or math.prod(shape) > _MOST_VALUES:
            raise ValueError(f"a tensor has the shape {list(shape)}")
    return design
