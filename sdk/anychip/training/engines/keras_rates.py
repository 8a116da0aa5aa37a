"""A learning rate for each group of weights, where a Keras optimizer has only one."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import keras

_REPLACED = ("update_step", "_apply_weight_decay")


class RateFactors:
    """The optimizer keeps its class and its state, so it is saved and loaded as any other is."""

    def __init__(self, model: Any, factors: Mapping[int, float]) -> None:
        self._model = model
        self._factors = [(w, factors[id(w)]) for w in model.weights if id(w) in factors]
        self._changed: list[Any] = []

    def attach(self) -> None:
        """To the optimizer that the model has now, before its step is traced."""
        optimizer = getattr(self._model.optimizer, "inner_optimizer", self._model.optimizer)
        if not self._factors or optimizer in self._changed:
            return
        factors = {optimizer._var_key(weight): factor for weight, factor in self._factors}
        update, decay = optimizer.update_step, optimizer._apply_weight_decay

        def update_step(gradient: Any, variable: Any, learning_rate: Any) -> Any:
            factor = factors.get(optimizer._var_key(variable), 1.0)
            return update(gradient, variable, keras.ops.multiply(learning_rate, factor))

        def apply_weight_decay(variables: Sequence[Any]) -> None:
            """The decay is in proportion to the rate, which Keras reads from the optimizer."""
            if (whole := optimizer.weight_decay) is None:
                decay(variables)
                return
            groups = collections.defaultdict(list)
            for variable in variables:
                groups[factors.get(optimizer._var_key(variable), 1.0)].append(variable)
            try:
                for factor, group in groups.items():
                    optimizer.weight_decay = whole * factor
                    decay(group)
            finally:
                optimizer.weight_decay = whole

        optimizer.update_step, optimizer._apply_weight_decay = update_step, apply_weight_decay
        self._changed.append(optimizer)

    def detach(self) -> None:
        while self._changed:
            optimizer = self._changed.pop()
            for name in _REPLACED:
                delattr(optimizer, name)
            self._model.train_function = None
