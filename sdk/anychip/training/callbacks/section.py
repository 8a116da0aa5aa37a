"""From the `training.callbacks` section of a config to callbacks, checked before any training."""

import difflib
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from anychip._support.checks import as_switch, brief, choices_for, known_keys
from anychip._support.documents import read_document
from anychip._support.spelling import by_spelling, spelling
from anychip.errors import ArgumentError
from anychip.training.callbacks.monitors import EarlyStopping, Monitor, ReduceLROnPlateau
from anychip.training.callbacks.records import CSVLogger, ModelCheckpoint, TensorBoard
from anychip.training.callbacks.schedules import SCHEDULES, Schedule
from anychip.training.config.fields import with_switches

Factories = Mapping[str, Callable[..., Any]]

_OURS = {
    callback_class.__name__: callback_class
    for callback_class in (*SCHEDULES, ReduceLROnPlateau, EarlyStopping)
}
_FIXED = ("TensorBoard", "CSVLogger")
_BUILT_IN = (*_FIXED, "ModelCheckpoint")


def from_section(
    section: object, folder: Path, native: Factories, custom: Factories, best_by: str = "val_loss"
) -> list[Any]:
    """The section's callbacks in its order, then the built-in ones. `native` are a framework's."""
    if taken := [name for name in _BUILT_IN if name in custom]:
        raise ArgumentError(f"{min(taken)} is built in. Give the custom callback another name.")
    factories = {**native, **_OURS, **custom}
    entries = _by_known_name("callback", _entries(section), [*factories, *_BUILT_IN])
    if fixed := [name for name in _FIXED if name in entries]:
        raise ArgumentError(f"{min(fixed)} is built in. Remove it from the callbacks.")
    checkpoint = entries.pop("ModelCheckpoint", None)
    callbacks = {
        name: _make_callback(name, factories[name], arguments)
        for name, arguments in entries.items()
    }
    schedulers = [
        name
        for name, callback in callbacks.items()
        if isinstance(callback, Schedule | ReduceLROnPlateau)
    ]
    if len(schedulers) > 1:
        raise ArgumentError(f"{' and '.join(schedulers)} each set the learning rate. Keep one.")

    def make_saver(monitor: str = best_by, mode: str = "auto") -> ModelCheckpoint:
        return ModelCheckpoint(folder=folder, monitor=monitor, mode=mode)

    # Unless it is told otherwise, "best" means what it means to early stopping.
    stopping = callbacks.get("EarlyStopping")
    if not checkpoint and isinstance(stopping, Monitor):
        make_saver = partial(make_saver, monitor=stopping.monitor, mode=stopping.mode)
    saver = _make_callback("ModelCheckpoint", make_saver, checkpoint)
    return [*callbacks.values(), saver, TensorBoard(folder), CSVLogger(folder)]


def monitored(section: object) -> list[str]:
    """The figures that its callbacks name."""
    names = (by_spelling(arguments).get("monitor") for _, arguments in _entries(section))
    return [name.strip().lower() for name in names if isinstance(name, str)]


def _entries(section: object) -> list[tuple[Any, Any]]:
    """The section may come inside its whole config, or that config's file."""
    content = read_document(section) if isinstance(section, str | os.PathLike) else section
    if content is None and section is not None:
        raise ArgumentError(f"{section} is empty. For only the built-in callbacks, pass None.")
    config = by_spelling(content)
    if "training" in config:
        training = by_spelling(config["training"])
        candidates = training.keys() - {"custom_callbacks"}
        nearest = difflib.get_close_matches("callbacks", candidates, n=1, cutoff=0.8)
        known_keys("key under training", nearest, ["callbacks"])
        content = training.get("callbacks")
    else:
        content = config.get("callbacks", content)
    parts = content if isinstance(content, list) else [as_switch(content) or {}]
    parts = [{part: None} if isinstance(part, str) else part for part in parts]
    if not all(isinstance(part, Mapping) for part in parts):
        raise ArgumentError(f"The callbacks must map names to arguments, unlike {brief(content)}.")
    return [entry for part in parts for entry in part.items()]


def _make_callback(name: str, factory: Callable[..., Any], section: object) -> Any:
    try:
        if not isinstance(section, Mapping | None):
            raise ArgumentError(f"Its arguments must map names to values, unlike {brief(section)}.")
        parameters = inspect.signature(factory).parameters.values()
        named = [
            parameter for parameter in parameters if parameter.kind is not parameter.VAR_POSITIONAL
        ]
        arguments = dict(section or {})
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in named):
            arguments = _by_known_name(
                "argument", arguments.items(), [parameter.name for parameter in named]
            )
            needed = [parameter.name for parameter in named if parameter.default is parameter.empty]
            if missing := [key for key in needed if arguments.get(key) is None]:
                raise ArgumentError(f"It needs {', '.join(missing)}.")
        arguments = with_switches(factory, arguments)
        # An empty value asks for the default.
        return factory(**{key: value for key, value in arguments.items() if value is not None})
    except ValueError as error:
        raise ArgumentError(f"{name}: {error}") from error


def _by_known_name(what: str, pairs: Iterable[tuple[Any, Any]], known: list[str]) -> dict[str, Any]:
    """In any letter case."""
    spellings = {spelling(name): name for name in known}
    values = {}
    for key, value in pairs:
        name = spellings.get(spelling(key))
        if name is None:
            raise ArgumentError(f"Unknown {what} {brief(key)}. {choices_for(key, set(known))}")
        if name in values:
            raise ArgumentError(f"The {what} {name} is given twice. Keep one.")
        values[name] = value
    return values
