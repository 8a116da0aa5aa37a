"""The config's `training.quantization_aware`."""

from collections.abc import Mapping
from typing import Self

import attrs

from anychip._support.checks import as_switch, choice, integer
from anychip._support.spelling import spelling
from anychip.training.config.fields import as_number
from anychip.training.config.keys import Keys
from anychip.training.fine_tuning.start import is_unset

KEY = "training.quantization_aware"
MOST_BITS = 8  # that FINN's thresholds give
_FEWEST_BITS = 2
_DEFAULT_BITS = 4
_NAMES = ("bits", "weight_bits", "activation_bits", "first_and_last_bits")


@attrs.frozen
class Bits:
    weights: int
    activations: int
    first_and_last: int  # of those layers' weights

    @classmethod
    def take(cls, keys: Keys) -> Self | None:
        """None for a float run. A number alone stands for `bits`."""
        section = as_switch(keys.take(KEY, KEY.partition(".")[2]))
        if is_unset(section):
            return None
        if not isinstance(section, Mapping):
            section = {} if section is True else {"bits": section}
        given = {}
        for key, value in section.items():
            name = choice(f"key of {KEY}", spelling(key), _NAMES)
            if value is not None:
                path = f"{KEY}.{name}"
                given[name] = integer(path, as_number(path, value), _FEWEST_BITS, MOST_BITS)
        bits = given.get("bits", _DEFAULT_BITS)
        return cls(
            weights=given.get("weight_bits", bits),
            activations=given.get("activation_bits", bits),
            first_and_last=given.get("first_and_last_bits", MOST_BITS),
        )
