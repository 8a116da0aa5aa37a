"""The learning rates of a torch optimizer's groups, which rise and fall together."""

import weakref
from collections.abc import Sequence

from torch.optim import Optimizer

# A schedule may end at 0, from which a later run could not tell the proportions.
_proportions = weakref.WeakKeyDictionary[Optimizer, list[float]]()


class GroupRates:
    """The run's rate is that of the group whose factor is 1. By default that is the fastest."""

    def __init__(self, optimizer: Optimizer, factors: Sequence[float] = ()) -> None:
        self._optimizer = optimizer
        if factors:
            _proportions[optimizer] = list(factors)
            self._scale(self._rates()[0])

    def get(self) -> float:
        return self._rates()[self._factors().index(1)]

    def set(self, rate: float) -> None:
        self._factors()
        self._scale(rate)

    def _scale(self, rate: float) -> None:
        groups = self._optimizer.param_groups
        for group, factor in zip(groups, _proportions[self._optimizer], strict=True):
            group["lr"] = rate * factor

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self._optimizer.param_groups]

    def _factors(self) -> list[float]:
        """They are worked out again if the user's code has changed a group."""
        rates, factors = self._rates(), _proportions.get(self._optimizer, [])
        lead = factors.index(1) if factors else 0
        if rates != [rates[lead] * factor for factor in factors]:
            if not (factors and rates[lead]):
                lead = rates.index(max(rates))
            factors = [rate / rates[lead] if rates[lead] else 1.0 for rate in rates]
            _proportions[self._optimizer] = factors
        return factors
