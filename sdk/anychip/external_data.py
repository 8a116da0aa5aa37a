"""Reads the weights that an ONNX model keeps in files beside it.

onnx's own loader refuses links, and a model from the Hugging Face cache is made of nothing else.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx

from anychip.errors import ModelError


def inline_external_data(model: onnx.ModelProto, path: str) -> None:
    """A file must lie under the model's folder or, if the model is a link, under its real one."""
    folders = Path(path).parent.resolve(), Path(path).resolve().parent
    for tensor in _tensors(model):
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        keys = {entry.key: entry.value for entry in tensor.external_data}
        try:
            tensor.raw_data = _read(folders, keys)
        except (OSError, ValueError, RuntimeError) as error:
            raise ModelError(
                f"Cannot read the external data of {path} from {keys.get('location')!r}: "
                f"{getattr(error, 'strerror', error)}. Keep that file whole, in the model's folder."
            ) from error
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _read(folders: tuple[Path, Path], keys: dict[str, str]) -> bytes:
    path = (folders[0] / keys.get("location", "")).resolve()
    if not any(map(path.is_relative_to, folders)):
        raise ValueError("it leads outside the folder")
    size, offset = path.stat().st_size, int(keys.get("offset", 0))
    length = int(keys.get("length", size - offset))
    if not (path.is_file() and offset >= 0 and 0 <= length <= size - offset):
        raise ValueError("it is too short")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Those of subgraphs, attributes and functions too."""
    if isinstance(message, onnx.TensorProto):
        yield message
    elif not isinstance(message, onnx.ValueInfoProto):
        for field, value in message.ListFields():
            if field.message_type:
                for child in [value] if hasattr(value, "ListFields") else value:
                    yield from _tensors(child)
