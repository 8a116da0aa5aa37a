"""Tools for training. Importing this loads no framework."""

from typing import TYPE_CHECKING

from anychip.training.adversarial import AdversarialStep, LossWeights
from anychip.training.callbacks import Callback, Loop, keras_callbacks
from anychip.training.metrics import ClassMetrics, DetectionMetrics, detection_metrics

if TYPE_CHECKING:
    from anychip.training.adversarial.updater import AdversarialUpdater as AdversarialUpdater
else:

    def __getattr__(name: str) -> object:
        if name != "AdversarialUpdater":  # It derives from a class of Chainer's.
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from anychip.training.adversarial.updater import AdversarialUpdater

        return AdversarialUpdater


__all__ = [
    "AdversarialStep",
    "Callback",
    "ClassMetrics",
    "DetectionMetrics",
    "Loop",
    "LossWeights",
    "detection_metrics",
    "keras_callbacks",
]
