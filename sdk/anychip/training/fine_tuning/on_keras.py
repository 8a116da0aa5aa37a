"""A Keras model's layers by name, and the weights that a file has for them."""

import contextlib
import math
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from anychip._support.checks import first_line
from anychip._support.files import using_scratch
from anychip.errors import Error, FileError
from anychip.training.fine_tuning import keras_2, start
from anychip.training.fine_tuning.layers import Layer, Layers
from anychip.training.fine_tuning.start import Match

_SAFE_WITH_H5 = (3, 11, 3)  # Before it, Keras ignored safe_mode for such files.


def layers_of(model: Any) -> Layers:
    named = [Layer((path, part.name), part, part.weights) for path, part in _walk(model)]
    return Layers([Layer((part.name,), part, part.weights) for part in model.layers], named)


def load_model(path: Path) -> Any:
    """With every layer trainable, as ST has it."""
    version = tuple(int(part) for part in keras.__version__.split(".")[:3] if part.isdigit())
    if path.suffix == ".h5" and version < _SAFE_WITH_H5:
        raise FileError(f"This Keras would run any code that {path} holds. Upgrade it.")
    with using_scratch("read the starting model"):
        scratch = tempfile.TemporaryDirectory()
    with scratch, _reading(path):
        readable = keras_2.readable(path, Path(scratch.name))
        model = keras.saving.load_model(readable, compile=False, safe_mode=True)
    for layer in model._flatten_layers():  # A flag that does not change is not passed down.
        layer.trainable = True
    return model


def match_weights(model: Any, path: Path) -> Match:
    """A file that is not the whole model's may be that of a model inside it, such as a backbone."""
    start.check_suffix(path, "Keras", start.KERAS_SUFFIXES)
    with _in_todays_format(path) as readable, _reading(path):
        values = _values_for(model, readable)
        share = _share(model, values)
        if not start.is_enough(share):
            inner = {name: part for name, part in _walk(model) if isinstance(part, keras.Model)}
            found = {name: _values_for(part, readable) for name, part in inner.items()}
            shares = {name: _share(inner[name], found[name]) for name in inner}
            places = [name for name in inner if shares[name] == max(shares.values())]
            if places and start.is_enough(shares[places[0]]):
                if len(places) > 1:
                    raise start.two_places(path, places)
                if _share(model, found[places[0]]) >= start.LEAST_OF_A_PART:
                    values, share = found[places[0]], shares[places[0]]

    def apply() -> None:
        for weight in model.weights:
            if id(weight) in values:
                weight.assign(values[id(weight)])
        refresh_constants(model)

    fresh = {name: own for name, own in _own_weights(model).items() if id(own[0]) not in values}
    return Match(share=share, fresh=dict(fresh), apply=apply)


def refresh_constants(model: Any) -> None:
    """A Normalization layer computes with a copy of its weights, which a traced function keeps."""
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Normalization) and layer.weights:
            layer.finalize_state()
            model.test_function = model.predict_function = None


def _values_for(model: Any, path: Path) -> dict[int, Any]:
    """By the `id` of each weight. Keras does not say what it skips, so each is first made NaN."""
    before = [(weight, np.array(weight.numpy())) for weight in model.weights]
    floats = {id(weight) for weight in model.weights if "float" in weight.dtype}
    optimizer = getattr(model, "optimizer", None)
    try:
        for weight, value in before:
            if id(weight) in floats:
                weight.assign(np.full_like(value, np.nan))
        if optimizer is not None:  # The file may have one too.
            model.optimizer = None
        with warnings.catch_warnings(action="ignore"):
            model.load_weights(path, skip_mismatch=True)
        values: dict[int, Any] = {}
        for own in _own_weights(model).values():
            read = {id(weight): np.array(weight.numpy()) for weight in own}
            if not any(np.isnan(read[key]).any() for key in floats & read.keys()):
                values |= read
        return values
    finally:
        if optimizer is not None:
            model.optimizer = optimizer
        for weight, value in before:
            weight.assign(value)
        refresh_constants(model)


def _share(model: Any, values: dict[int, Any]) -> float:
    layers = _own_weights(model).values()
    return start.share_of(
        [(sum(math.prod(w.shape) for w in own), id(own[0]) in values) for own in layers]
    )


def _own_weights(model: Any) -> dict[str, list[Any]]:
    weights = set(map(id, model.weights))  # A layer's other variables are seeds and metrics.
    layers = {
        name: [
            weight
            for weight in (*part._trainable_variables, *part._non_trainable_variables)
            if id(weight) in weights
        ]
        for name, part in ((model.name, model), *_walk(model))
    }
    return {name: own for name, own in layers.items() if own}


def _walk(layer: Any, above: str = "") -> Iterator[tuple[str, Any]]:
    for part in layer._flatten_layers(include_self=False, recursive=False):
        yield above + part.name, part
        yield from _walk(part, f"{above}{part.name}.")


@contextlib.contextmanager
def _in_todays_format(path: Path) -> Iterator[Path]:
    """The order of an old .h5 file's weights depends on what was frozen, so its model reads it."""
    if path.name.endswith((".weights.h5", ".keras")):
        yield path
        return
    with using_scratch("read the starting weights"), tempfile.TemporaryDirectory() as scratch:
        converted = Path(scratch, "start.weights.h5")
        load_model(path).save_weights(converted)
        yield converted


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:  # Keras, h5py and zipfile each have errors of their own.
        raise FileError(f"Keras cannot read {path} safely ({first_line(error)}).") from error
