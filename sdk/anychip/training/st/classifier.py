"""ST's classifiers on Keras: an application with a new head, or the model in a file."""

import importlib.util
import os
from typing import Any, Self

import attrs

from anychip._support.checks import choice
from anychip._support.spelling import spelling
from anychip.errors import ArgumentError, ModelError, UnavailableError
from anychip.training.config.fields import as_dropout, as_number
from anychip.training.config.images import INPUT_SHAPE, input_shape
from anychip.training.config.keys import Keys
from anychip.training.fine_tuning.start import Start
from anychip.training.loading.splits import Splits
from anychip.training.named import NAME_KEYS, wants_pretrained
from anychip.training.st.networks import APPLICATIONS

_MOBILENETS = {"v1": "MobileNet", "v2": "MobileNetV2"}
_EFFICIENTNETS = ("b0", "b1", "b2", "b3", "s")


@attrs.define(eq=False)
class KerasClassifier:
    """With no `application`, the model is the one in the file that the run starts from."""

    keys: Keys
    application: str | None = None  # its name in keras.applications
    arguments: dict[str, Any] = attrs.Factory(dict)
    finds_boxes = False
    _is_binary: bool = False
    _loaded: Any = None

    @classmethod
    def of(cls, keys: Keys) -> Self | None:
        def take(name: str) -> Any:
            return keys.take(f"model.{name}", f"training.model.{name}")

        def needed(name: str) -> Any:
            if (value := take(name)) is None:
                raise ArgumentError(f"{family} needs training.model.{name}. Set it.")
            return value

        name = next(filter(None, map(keys.peek, NAME_KEYS)), None)
        if not name:
            return cls(keys) if _holds_model(Start.of(keys)) else None
        if (family := spelling(name)) not in APPLICATIONS:
            return None
        for key in NAME_KEYS:
            keys.take(key)
        needed("input_shape")
        versions = _MOBILENETS if family == "mobilenet" else ("v2",)
        version = choice(f"version of {family}", needed("version"), versions)
        if family == "mobilenet":
            alpha = as_number("alpha", needed("alpha"), 0.01)
            return cls(keys, _MOBILENETS[version], {"alpha": alpha})
        if family == "resnet50":
            return cls(keys, "ResNet50V2")
        size = choice("type of efficientnet", needed("type"), _EFFICIENTNETS).upper()
        # The recipe scales the pixels, so the application must not do so again.
        return cls(keys, f"EfficientNetV2{size}", {"include_preprocessing": False})

    def complete_config(self, splits: Splits) -> None:
        classes = splits.class_count
        if classes < 2:
            raise ModelError(
                "A classifier needs at least two classes to tell apart. Give the dataset a folder "
                "for each."
            )
        self.keys.set_default(["accuracy"], "training.metrics", "metrics")
        self._is_binary = classes == 2  # ST tells two classes apart with one sigmoid.
        if not self.application:
            self._load(classes)

    def loss(self) -> str:
        return "binary_crossentropy" if self._is_binary else "sparse_categorical_crossentropy"

    def build(self, classes: int, seed: int) -> Any:
        _check_keras()
        from anychip.training.st import on_keras

        dropout = self._dropout()
        if not self.application:
            return on_keras.with_dropout(self._loaded, dropout, seed)
        keys = self.keys
        # ST starts from random weights unless it is told otherwise.
        switches = ("pretrained", "pretrained_weights")
        paths = [
            f"{section}.{name}" for section in ("model", "training.model") for name in switches
        ]
        is_asked = any(keys.peek(path) is not None for path in paths)
        is_pretrained = is_asked and wants_pretrained(keys)
        start = Start.of(keys)
        return on_keras.with_new_head(
            self.application,
            {**self.arguments, "input_shape": input_shape(keys)},
            outputs=1 if self._is_binary else classes,
            dropout=dropout or 0,
            seed=seed,
            downloads=is_pretrained and not start,
            holds_statistics=is_pretrained,
        )

    def _load(self, classes: int) -> None:
        _check_keras()
        from anychip.training.st import on_keras

        start = Start.take(self.keys)
        assert start
        self._loaded = on_keras.load(start.file(""))
        self.keys.put(start.key, None)  # The model has those weights now.
        shape, outputs = self._loaded.input_shape[1:], self._loaded.output_shape[1:]
        if outputs not in ((classes,), (1,) if classes == 2 else None):
            raise ModelError(
                f"{start.path} has outputs of shape {list(outputs)}, and the dataset has {classes} "
                "classes. For a new head, name the network under training.model, and this file in "
                "training.model.pretrained_model_path."
            )
        self._is_binary = outputs == (1,)
        if all(shape):
            self.keys.set_default(shape, *INPUT_SHAPE)

    def _dropout(self) -> float | None:
        value = self.keys.take("training.dropout", "model.dropout", "training.model.dropout")
        return None if value is None else as_dropout(value)


def _holds_model(start: Start | None) -> bool:
    name = start.path.name if start else ""
    return name.endswith((".keras", ".h5")) and not name.endswith(".weights.h5")


def _check_keras() -> None:
    if importlib.util.find_spec("keras") is None:
        raise UnavailableError("ST's classifiers need Keras: pip install 'anychip[keras]'")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # or it notes the end of every epoch
