"""The adversarial step as an updater for Chainer's own Trainer."""

from collections.abc import Mapping
from typing import Any

from anychip.compat import import_chainer
from anychip.training.adversarial.losses import LossWeights
from anychip.training.adversarial.step import AdversarialStep

chainer = import_chainer()


class AdversarialUpdater(chainer.training.StandardUpdater):  # type: ignore[misc, name-defined]
    """An `AdversarialStep` as an updater for Chainer's own Trainer.

    Args:
        iterator: An iterator whose examples are dicts of `input`, `target` and optionally `mask`.
        optimizers: The optimizers by name, as for `AdversarialStep`. Each is set up on its model.
        weights: How much each term of the losses counts.
        loss: "least_squares" or "softplus".
        **standard: The other arguments of Chainer's StandardUpdater.
    """

    def __init__(
        self,
        iterator: Any,
        optimizers: Mapping[str, Any],
        weights: LossWeights | Mapping[str, float] = LossWeights(),  # noqa: B008
        *,
        loss: str = "least_squares",
        **standard: Any,
    ) -> None:
        self.models = {name: optimizer.target for name, optimizer in optimizers.items()}
        self._step = AdversarialStep(self.models, optimizers, weights, loss=loss)
        super().__init__(iterator, dict(optimizers), **standard)

    def update_core(self) -> None:
        """Update every model on the next batch, and report the losses."""
        iterator = self.get_iterator("main")
        batch = chainer.dataset.convert._call_converter(
            self.converter, iterator.next(), self.input_device
        )
        self._report(self._step(batch))
        if self.auto_new_epoch and iterator.is_new_epoch:
            for optimizer in self.get_all_optimizers().values():
                optimizer.new_epoch(auto=True)

    def evaluate(self, **batch: Any) -> None:
        """Report a batch's losses, with no update.

        Use it as in `Evaluator(iterator, updater.models, eval_func=updater.evaluate)`.
        """
        self._report(self._step.evaluate(batch))

    def _report(self, losses: Mapping[str, float]) -> None:
        for key, value in losses.items():
            model, _, name = key.partition("/")
            chainer.report({name: value}, self.models[model])
