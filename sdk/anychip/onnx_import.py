"""From an ONNX file or message to a Graph."""

import os
import pathlib
import tempfile

import numpy as np
import onnx
from onnx import external_data_helper

from anychip import limits
from anychip._files import Path, path_text, reading
from anychip.errors import ModelError
from anychip.graph import MODEL_FILE, WEIGHTS_FILE, Graph
from anychip.signature import Signature, TensorSpec

_PROTOBUF_BYTES = 2 * limits.GIB
_INLINE_WEIGHT_BYTES = _PROTOBUF_BYTES - 256 * limits.MIB


def read_onnx(path: Path) -> Graph:
    name = path_text(path)
    with reading(path, _PROTOBUF_BYTES) as file:
        data = file.read()
    try:
        model = onnx.load_model_from_string(data)
    except Exception as error:  # protobuf's DecodeError
        raise _not_a_model(name) from error
    try:
        external_data_helper.load_external_data_for_model(model, os.path.dirname(name))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise ModelError(
            f"Cannot read the external data of {name}: {error} "
            "Keep the data files whole, in the model's folder."
        ) from error
    return from_message(model, name)


def from_message(model: onnx.ModelProto, name: str) -> Graph:
    graph = model.graph
    if not graph.output:
        raise _not_a_model(name)
    # Before IR version 4, weights were listed among the inputs.
    weights = {tensor.name for tensor in graph.initializer}
    signature = Signature(
        tuple(_spec(value, name) for value in graph.input if value.name not in weights),
        tuple(_spec(value, name) for value in graph.output),
    )
    return Graph(_serialise(model), signature, name)


def _not_a_model(name: str) -> ModelError:
    return ModelError(
        f"{name} is neither an ONNX model nor a bundle, or it is damaged. Export it to ONNX again."
    )


def _spec(value: onnx.ValueInfoProto, model: str) -> TensorSpec:
    tensor = value.type.tensor_type
    try:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    except KeyError:
        dtype = None
    if dtype is None or dtype.type.__module__ != np.__name__:
        raise ModelError(
            f"{value.name!r} in {model} is not a tensor of a NumPy type. Export the model with "
            "plain tensors for inputs and outputs: no sequence, map, bfloat16 or float8."
        )
    # Some exporters write -1 or 0 for an open dimension.
    shape = tuple(d.dim_value if d.dim_value > 0 else d.dim_param or None for d in tensor.shape.dim)
    return TensorSpec(value.name, dtype, shape if tensor.HasField("shape") else None)


def _serialise(model: onnx.ModelProto) -> dict[str, bytes]:
    if sum(tensor.ByteSize() for tensor in model.graph.initializer) < _INLINE_WEIGHT_BYTES:
        return {MODEL_FILE: model.SerializeToString(deterministic=True)}
    copy = onnx.ModelProto()
    copy.CopyFrom(model)  # Saving moves the weights out of the message.
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, MODEL_FILE)
        onnx.save_model(copy, path, save_as_external_data=True, location=WEIGHTS_FILE)
        return {file.name: file.read_bytes() for file in pathlib.Path(folder).iterdir()}
