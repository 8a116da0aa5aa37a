"""A config file that names everything: the model, the loss, the decoder and the dataset."""

import importlib
import inspect
import operator
import os
import random
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from anychip._support.checks import as_switch, brief, choices_for, first_line, flag
from anychip.compat import import_chainer
from anychip.errors import ArgumentError, ModelError
from anychip.training.accuracy import is_accuracy
from anychip.training.config import Config
from anychip.training.config.fields import with_switches
from anychip.training.config.images import input_shape
from anychip.training.config.keys import Keys
from anychip.training.fine_tuner import check_not_left_untrained, model_in_file
from anychip.training.fine_tuning.start import names_a_file
from anychip.training.loading.pytree import leaves
from anychip.training.loading.splits import Labels, Splits
from anychip.training.losses import LossKind, Targets
from anychip.training.named import NAME_KEYS, NamedModel
from anychip.training.st import ZooConfig
from anychip.training.st.dataset import ZooRules

_FUNCTION_KEYS = ("model.function", "training.model.function", "model", "training.model")


class Project:
    """Its modules and paths are looked for from the config's folder."""

    def __init__(self, keys: Keys, folder: Path) -> None:
        self._keys = keys
        self._folder = folder
        for place in map(str, (Path.cwd(), folder.absolute())):
            if place not in sys.path:
                sys.path.insert(0, place)
        # Beside a function, `name` is one of that function's arguments.
        has_function = any(isinstance(keys.peek(key), str) for key in _FUNCTION_KEYS)
        ours = None if has_function else NamedModel.of(keys)
        self._zoo = None if has_function else ZooConfig.of(keys, ours)
        self._named = self._zoo.model if self._zoo else ours
        if self._named:
            self.splits = self._read_splits("boxes" if self._named.finds_boxes else "classes")
            (self._zoo or self._named).complete_config(self.splits)
        else:
            self._make_model = self._model_function()
        config = Config.of(keys)
        self._seed = config.seed
        self._make_optimizer = None
        if config.optimizer and config.optimizer.is_function:
            self._make_optimizer = self.import_function("optimizer", config.optimizer.name)
        self.loss = self._loss()
        self.detect = self._function_at("postprocessing.detect", "training.detect", "detect")
        self.augment = self._function_at("training.augment", "augment")
        self.metrics = self._metrics(config.metrics)
        custom = keys.take("training.custom_callbacks", "custom_callbacks", default={})
        self.custom = {
            name: self.import_function(name, function)
            for name, function in _mapping("custom_callbacks", custom).items()
        }
        self.reported = keys.take("training.reported", "reported", default=())
        self.compile_options = _mapping("compile", keys.take("compile", default={}))
        if not self._named:
            self.splits = self._read_splits(self._targets())

    def model(self) -> Any:
        if self._named:
            model = self._named.build(self.splits.class_count, self._seed)
        else:
            model = self._model_from_function()
        key = "general.deterministic_ops"
        if flag(key, self._keys.take(key, default=False)):
            _use_deterministic_ops()
        return model

    def _model_from_function(self) -> Any:
        arguments = self._arguments()
        before = set(sys.modules)
        self._seed_frameworks()
        model = self._make_model(**arguments)
        # If it has imported a framework, that was not yet seeded.
        if any(name in sys.modules and name not in before for name in ("torch", "keras")):
            self._seed_frameworks()
            model = self._make_model(**arguments)
        return model

    def _arguments(self) -> dict[str, Any]:
        """Its function gets what it names of the keys under `model`, and of the classes."""
        keys = self._keys
        classes = self.splits.classes
        known = {
            "input_shape": input_shape(keys),
            "class_names": classes,
            "num_classes": len(classes or ()),
        }
        parameters = inspect.signature(self._make_model).parameters
        takes_any = any(
            parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
        )
        arguments = {name: value for name, value in known.items() if value and name in parameters}
        for section in ("model", "training.model"):
            wanted = keys.unread(section) if takes_any else parameters.keys() - {"input_shape"}
            # Starting weights are for `fit`, unless the function has a parameter for them.
            wanted = [n for n in wanted if n in parameters or not names_a_file(keys, section, n)]
            values = {name: keys.take(f"{section}.{name}") for name in wanted}
            values = {name: value for name, value in values.items() if value is not None}
            arguments |= with_switches(self._make_model, values)
        if "dropout" in parameters and (rate := keys.take("training.dropout")) is not None:
            arguments.setdefault("dropout", rate)  # ST has it there.
        try:
            inspect.signature(self._make_model).bind(**arguments)
        except TypeError as error:
            raise ArgumentError(
                f"The model's function is {error}. Set it under `model`."
            ) from error
        check_not_left_untrained(keys)
        return arguments

    def _model_function(self) -> Any:
        function = self._function_at(*_FUNCTION_KEYS) or model_in_file(self._keys)
        if function:
            return function
        choices = "classifier, detector or hf:OWNER/NAME"
        if name := self._keys.take(*NAME_KEYS):
            raise ArgumentError(f"model.name must be {choices}, not {brief(name)}.")
        raise ArgumentError(
            f"The config has no model.function or model.name. Give the first as module:function, "
            f"or set the second to {choices}."
        )

    def _read_splits(self, targets: Labels | None) -> Splits:
        rules = ZooRules() if self._zoo else None
        return Splits.read(self._keys, self._folder, self.import_function, targets, rules)

    def optimizer(self, model: Any) -> Any:
        """None, unless the config names a function of the model that makes one."""
        return self._make_optimizer(model) if self._make_optimizer else None

    def import_function(self, key: str, name: object) -> Any:
        module, _, attribute = str(name).strip().rpartition(":")
        module = module.strip().removesuffix(".py").replace("/", ".").strip(".")
        if not (module and attribute):
            raise ArgumentError(f"{key} must be written module:function, not {brief(name)}.")
        try:
            loaded = _import(module)
        except ImportError as error:
            raise ModelError(
                f"{key}: cannot import {module} ({first_line(error)}). Modules are looked for "
                f"in {self._folder.absolute()}, the current folder and Python's path."
            ) from error
        try:
            function = operator.attrgetter(attribute.strip())(loaded)
        except AttributeError:
            names = [
                member
                for member, value in vars(loaded).items()
                if callable(value) and member[0] != "_"
            ]
            advice = choices_for(attribute, names).partition("The choices")[0]
            raise ArgumentError(f"{key}: {module} has no {attribute}. {advice}".strip()) from None
        if not callable(function):
            raise ArgumentError(f"{key}: {name} must be a function, not {brief(function)}.")
        return function

    def _function_at(self, *paths: str) -> Any:
        for path in paths:
            if isinstance(self._keys.peek(path), Mapping):
                continue
            if name := as_switch(self._keys.take(path)):
                return self.import_function(path, name)
        return None

    def _loss(self) -> Any:
        """A function, a class or a function that makes one, or a built-in name."""
        name = self._keys.take("training.loss", "loss")
        if name is None and self._named:
            return self._named.loss()
        if ":" not in str(name):
            return name
        return _instance(self.import_function("loss", name))

    def _targets(self) -> Targets | None:
        """What the config shows the labels to be."""
        has_accuracy = any(map(is_accuracy, leaves(self.metrics)))
        return LossKind.of(self.loss).targets or ("classes" if has_accuracy else None)

    def _metrics(self, metrics: Any) -> Any:
        def load_metric(name: Any) -> Any:
            return _instance(self.import_function("metrics", name)) if ":" in str(name) else name

        if isinstance(metrics, Mapping):
            return {key: load_metric(name) for key, name in metrics.items()}
        names = metrics if isinstance(metrics, list | tuple) else [metrics]
        return [load_metric(name) for name in names]

    def _seed_frameworks(self) -> None:
        random.seed(self._seed)
        np.random.seed(self._seed)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(self._seed)
        if keras := sys.modules.get("keras"):
            keras.utils.set_random_seed(self._seed)


def _use_deterministic_ops() -> None:
    if torch := sys.modules.get("torch"):
        torch.use_deterministic_algorithms(True, warn_only=True)
    if tensorflow := sys.modules.get("tensorflow"):
        tensorflow.config.experimental.enable_op_determinism()


def _import(module: str) -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # or it notes the end of every epoch
    if module.partition(".")[0] == "chainer":  # No code of the user's has had the chance to.
        import_chainer()
    return importlib.import_module(module)


def _instance(imported: Any) -> Any:
    is_maker = inspect.isclass(imported) or (
        inspect.isfunction(imported) and not inspect.signature(imported).parameters
    )
    return imported() if is_maker else imported


def _mapping(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ArgumentError(f"{key} must map names to values, unlike {brief(value)}.")
    return dict(value)
