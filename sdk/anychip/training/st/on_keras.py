"""ST's classifiers as Keras models, with their layers in ST's order for `frozen_layers`."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from anychip._support.checks import first_line
from anychip.errors import ArgumentError, FileError, ModelError
from anychip.training.fine_tuning.on_keras import load_model

_MOMENTUM = 0.99  # ST's MobileNets have it. Keras's V2 has 0.999, which short runs never catch up.


def with_new_head(
    application: str,
    arguments: Mapping[str, Any],
    *,
    outputs: int,
    dropout: float,
    seed: int,
    downloads: bool,
    holds_statistics: bool,
) -> Any:
    """A MobileNet's layers are the model's own. Any other application is one layer of it."""
    keras.utils.set_random_seed(seed)
    backbone = _backbone(application, arguments, downloads)
    if application.startswith("MobileNet"):
        image, features = backbone.input, backbone.output
        for layer in backbone.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = _MOMENTUM
    else:
        for layer in backbone.layers if holds_statistics else ():
            if isinstance(layer, keras.layers.BatchNormalization | keras.layers.Dropout):
                _keep_in_inference_mode(layer)
        image = keras.Input(backbone.input_shape[1:])
        features = backbone(image)
    if dropout:
        features = keras.layers.Dropout(dropout, name="dropout")(features)
    head = keras.layers.Dense(outputs, "sigmoid" if outputs == 1 else "softmax", name="head")
    return keras.Model(image, head(features), name=application.lower())


def load(path: Path) -> Any:
    """ST's checkpoints have its scaling in front, which is the recipe's work here."""
    model = load_model(path)
    first, last = model.layers[0], model.layers[-1]
    is_checkpoint = isinstance(first, keras.layers.Rescaling) and isinstance(last, keras.Model)
    if is_checkpoint and model.name == "augmented_model":
        model = last
    if len(model.inputs) > 1 or len(model.outputs) > 1:
        raise ModelError(f"{path} is no classifier, which has one input and one output.")
    if isinstance(model, keras.Sequential):
        return model
    # Keras 2 saved a lone input in a list, and Keras 3 then warns of every call without one.
    return keras.Model(model.inputs[0], model.outputs[0], name=model.name)


def with_dropout(model: Any, rate: float | None, seed: int) -> Any:
    keras.utils.set_random_seed(seed)
    if rate is None:
        return model
    if rate and not any(isinstance(layer, keras.layers.Dropout) for layer in model.layers):
        raise ArgumentError("training.dropout is set, and the model has no such layer. Remove it.")

    def with_rate(layer: Any) -> Any:
        """A new layer, since one that was made with a rate of 0 has no random generator."""
        if not isinstance(layer, keras.layers.Dropout):
            return layer
        return type(layer).from_config(layer.get_config() | {"rate": rate})

    return keras.models.clone_model(model, clone_function=with_rate)


def _backbone(application: str, arguments: Mapping[str, Any], downloads: bool) -> Any:
    make = getattr(keras.applications, application)
    weights = "imagenet" if downloads else None
    try:
        with warnings.catch_warnings():
            # A size with no weights of its own takes those for 224, as in ST.
            warnings.filterwarnings("ignore", "`input_shape` is undefined")
            return make(include_top=False, pooling="avg", weights=weights, **arguments)
    except ValueError as error:
        advice = " To start from random weights, set model.pretrained to false." if weights else ""
        raise ArgumentError(f"{application}: {first_line(error).rstrip('.')}.{advice}") from error
    except Exception as error:  # Keras raises a bare Exception when a download fails.
        if not downloads or isinstance(error, MemoryError):
            raise
        raise FileError(
            f"Keras cannot get the ImageNet weights of {application} ({first_line(error)}). Put "
            "that file in the `models` folder of KERAS_HOME, which is ~/.keras by default. Or "
            "start from random weights, with --set model.pretrained=false."
        ) from error


def _keep_in_inference_mode(layer: Any) -> None:
    """Its weights train and its statistics stay. Keras 3 can override a `training=False`."""
    call = layer.call

    def call_for_inference(inputs: Any, training: object = None, **more: Any) -> Any:
        return call(inputs, training=False, **more)

    layer.call = call_for_inference
