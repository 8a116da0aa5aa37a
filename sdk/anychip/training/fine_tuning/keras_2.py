"""The .h5 files that Keras 2 wrote, as ST's are, in a form that Keras 3 reads."""

import json
import shutil
from pathlib import Path
from typing import Any

import h5py

from anychip._support.checks import first_line
from anychip._support.files import using_scratch
from anychip.errors import FileError

_AUGMENTATION = "DataAugmentationLayer"  # ST's own class, in its checkpoints


def readable(path: Path, scratch: Path) -> Path:
    """A mended copy in `scratch`, or the file itself if it is not a model of Keras 2's."""
    if not h5py.is_hdf5(path):
        return path
    try:
        with h5py.File(path) as file:
            version, text = (file.attrs.get(name) for name in ("keras_version", "model_config"))
        if text is None or not _as_text(version).startswith("2."):
            return path
        model = json.loads(text)
        removed = _mend(model)
        with using_scratch("read the starting model"):
            copy = shutil.copyfile(path, scratch / path.name)
        with h5py.File(copy, "r+") as file:
            file.attrs["model_config"] = json.dumps(model)
            weights = file["model_weights"]
            names = map(_as_text, weights.attrs["layer_names"])
            weights.attrs["layer_names"] = [name for name in names if name not in removed]
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise FileError(f"{path} is a damaged Keras file ({first_line(error)}).") from error
    return copy


def _mend(layer: dict[str, Any]) -> set[str]:
    """Gives the names of the layers that it removes from the model."""
    kind, config = layer["class_name"], layer["config"]
    if kind == "DepthwiseConv2D":
        config.pop("groups", None)  # It was never used.
    elif kind == "BatchNormalization" and isinstance(config["axis"], list):
        (config["axis"],) = config["axis"]
    if "layers" not in config:
        return set()
    layers = config["layers"]
    config["layers"] = [inner for inner in layers if inner["class_name"] != _AUGMENTATION]
    # Keras 2 counts the calls of a model inside another from 1, and Keras 3 from 0.
    models = _names(layers, "Functional")
    sources = list(config.get("output_layers", ()))
    for inner in config["layers"]:
        _mend(inner)
        sources += [source for call in inner.get("inbound_nodes", ()) for source in call]
    for source in sources:
        if isinstance(source, list) and source[0] in models:
            source[1] -= 1
    return _names(layers, _AUGMENTATION)


def _names(layers: list[Any], kind: str) -> set[str]:
    return {layer["config"]["name"] for layer in layers if layer["class_name"] == kind}


def _as_text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
