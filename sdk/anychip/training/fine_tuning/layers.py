"""The layers that a config picks by name, by pattern or by index."""

import difflib
import fnmatch
import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from anychip._support.checks import brief
from anychip.errors import ArgumentError
from anychip.training.config.fields import as_number

QUANTIZERS = "anychip_quantizers"  # the child in which a quantisation-aware layer has its scales
_INDEX = re.compile(r"-?\d+")
_SLICE = re.compile(r"(-?\d+)?:(-?\d+)?(?::(-?[1-9]\d*)?)?")
_MOST_LISTED = 8


@attrs.frozen(eq=False)
class Layer:
    names: tuple[str, ...]  # Its path in the model comes first.
    part: Any  # the framework's own object
    weights: Sequence[Any]  # with those of the layers inside it


@attrs.frozen
class Layers:
    outermost: Sequence[Layer]  # what an index counts
    named: Sequence[Layer]

    def pick(self, key: str, value: object) -> list[Layer]:
        """Each item of `value` must match something. `key` is the config's, for messages."""
        picked = [layer for item in _items(key, value) for layer in self._matching(key, item)]
        if not any(layer.weights for layer in picked):
            names = listed([layer.names[0] for layer in picked])
            raise ArgumentError(f"{key}: {brief(value)} picks only {names}, with no weights.")
        return picked

    def factors(self, key: str, section: object) -> dict[int, float]:
        """By the `id` of each weight. A group inside another has its own factor."""
        if not isinstance(section, Mapping):
            raise ArgumentError(
                f"{key} must map layers to numbers, as {{backbone: 0.1}} does, "
                f"not {brief(section)}."
            )
        groups = []
        for name, value in section.items():
            factor = as_number(f"{key}.{name}", value, 0)
            if not factor:
                raise ArgumentError(f"{key}.{name} is 0. Put those layers in frozen_layers.")
            weights = {id(weight) for layer in self.pick(key, name) for weight in layer.weights}
            groups.append((name, weights, factor))
        groups.sort(key=lambda group: -len(group[1]))
        for place, (name, weights, factor) in enumerate(groups):
            for wider_name, wider, wider_factor in groups[:place]:
                if factor != wider_factor and weights & wider and not weights < wider:
                    raise ArgumentError(
                        f"{key}: {wider_name} and {name} give some weights two factors. Keep the "
                        "groups apart, or put one wholly inside the other."
                    )
        return {weight: factor for _, weights, factor in groups for weight in weights}

    def _matching(self, key: str, item: str) -> Sequence[Layer]:
        count = len(self.outermost)
        compact = item.replace(" ", "")
        if _INDEX.fullmatch(compact):
            found = [self.outermost[int(compact)]] if -count <= int(compact) < count else []
        elif ends := _SLICE.fullmatch(compact):
            start, stop, step = (int(end) if end else None for end in ends.groups())
            found = list(self.outermost[start:stop:step])
        else:
            return self._called(key, item)
        if not found:
            raise ArgumentError(f"{key}: {item} picks none of the model's {count} layers.")
        return found

    def _called(self, key: str, pattern: str) -> list[Layer]:
        found = [layer for layer in self.named if fnmatch.filter(layer.names, pattern)]
        if found:
            return found
        names = [name for layer in self.named for name in layer.names]
        nearest = difflib.get_close_matches(pattern, names, n=1)
        guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
        outermost = listed([layer.names[0] for layer in self.outermost or self.named])
        raise ArgumentError(
            f"{key}: no layer matches {brief(pattern)}. {guess}The model has {outermost}."
        )


def is_of_quantizer(name: str) -> bool:
    return QUANTIZERS in name.split(".")


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def _items(key: str, value: object) -> list[str]:
    """YAML leaves `(0:4, -1)` as text, and splits it at the comma inside a list."""
    if isinstance(value, list | tuple):
        items = [item for part in value for item in _items(key, part)]
    elif isinstance(value, str) or type(value) is int:
        items = [item for part in str(value).split(",") if (item := part.strip("() "))]
    else:
        items = []
    if not items:
        raise ArgumentError(
            f"{key} takes names, patterns such as 'layer*' and indices such as (0:-1), not "
            f"{brief(value)}. Put a name that looks like a number in quotes."
        )
    return items
