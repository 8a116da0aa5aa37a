"""The `optimizer` section, whose Keras spellings serve every framework."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self

import attrs

from anychip._support.checks import as_switch, brief, choices_for, first_line, known_keys
from anychip._support.spelling import by_spelling, spelling
from anychip.errors import ArgumentError
from anychip.training.config.fields import as_number, split_items
from anychip.training.config.keys import Keys

# The names that one argument has in Keras, torch and Chainer. The first that a class takes is used.
_SYNONYMS = (("epsilon", "eps"), ("rho", "alpha"), ("beta_1", "beta1"), ("beta_2", "beta2"))
_RATES = ("learning_rate", "lr", "alpha")


@attrs.frozen
class Optimizer:
    name: str = "Adam"
    rate: float | None = None
    clip_norm: float | None = None  # of all the gradients together
    arguments: Mapping[str, Any] = attrs.Factory(dict)

    @classmethod
    def of(cls, keys: Keys) -> Self | None:
        section = keys.take("training.optimizer", "optimizer")
        if section is None:
            return None
        if isinstance(section, str):
            section = {section: keys.take("training.optimizer_arguments", "optimizer_arguments")}
        elif isinstance(section, Mapping) and isinstance(section.get("name"), str):
            section = {
                section["name"]: {key: value for key, value in section.items() if key != "name"}
            }
        if not _is_one_name_with_arguments(section):
            raise ArgumentError(
                "optimizer must be one name with its arguments, such as "
                f"{{Adam: {{learning_rate: 0.001}}}}, not {brief(section)}."
            )
        ((name, values),) = section.items()
        arguments = {
            spelling(key): _number(as_switch(value))
            for key, value in (values or {}).items()
            if value is not None
        }
        rate = arguments.pop("learning_rate" if "learning_rate" in arguments else "lr", None)
        clip_norm = arguments.pop("global_clipnorm", None)
        if ":" in str(name) and values:
            raise ArgumentError(f"The function {name} gets only the model. Give it no arguments.")
        return cls(
            str(name).strip(),
            None if rate is None else as_number("learning_rate", rate, 0),
            None if clip_norm is None else as_number("global_clipnorm", clip_norm, 0),
            arguments,
        )

    @property
    def is_function(self) -> bool:
        """Whether the name is a `module:function`, which only `anychip train` runs."""
        return ":" in self.name

    def build(self, module: Any, base: type, *first: Any, **more: Any) -> Any:
        """An instance of the subclass of `base` in `module` that has this name."""
        classes = {
            name: optimizer_class
            for name, optimizer_class in vars(module).items()
            if isinstance(optimizer_class, type) and base in optimizer_class.__mro__[1:]
        }
        optimizer_class = by_spelling(classes).get(spelling(self.name))
        if optimizer_class is None:
            raise ArgumentError(
                f"Unknown optimizer {self.name!r}. {choices_for(self.name, classes)}"
            )
        try:
            return optimizer_class(*first, **self._arguments_for(optimizer_class), **more)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"{self.name}: {first_line(error)}.") from error

    def _arguments_for(self, optimizer_class: Callable[..., Any]) -> dict[str, Any]:
        parameters = inspect.signature(optimizer_class).parameters
        known = parameters.keys() - {"params", "kwargs"}

        def accepted_name(*names: str) -> str:
            return next((name for name in names if name in known), names[0])

        arguments = {
            accepted_name(key, *next((group for group in _SYNONYMS if key in group), ())): value
            for key, value in self.arguments.items()
        }
        if "betas" in known and "betas" not in arguments:  # torch takes the two as a pair.
            first, second = parameters["betas"].default
            arguments["betas"] = arguments.pop("beta_1", first), arguments.pop("beta_2", second)
        if self.rate is not None:
            arguments[accepted_name(*_RATES)] = self.rate
        known_keys("argument", arguments, {*known, "learning_rate"})
        return arguments


def _is_one_name_with_arguments(section: object) -> bool:
    if not isinstance(section, Mapping) or len(section) != 1:
        return False
    return isinstance(next(iter(section.values())), Mapping | None)


def _number(value: Any) -> Any:
    """YAML leaves 1/100 and (0.9, 0.99) as text."""
    if isinstance(value, str) and "," in value:
        value = split_items(value)
    if isinstance(value, list | tuple):
        return tuple(item if isinstance(item, list) else _number(item) for item in value)
    try:
        return as_number("", value) if isinstance(value, str) else value
    except ArgumentError:
        return value
