"""What a framework's own loss shows of a model's targets and outputs."""

import inspect
from typing import Any, Literal

import attrs

from anychip.postprocess.scores import LOGITS, PROBABILITIES, Scores

# "classes" are class numbers. The others have the shape of the outputs.
Targets = Literal["classes", "binary", "values"]

_FRAMEWORKS = ("torch", "keras", "chainer")
_NAMES: dict[Targets, str] = {
    "classes": "cross_entropy nll multi_margin softmax_cross_entropy "
    "sparse_categorical_crossentropy",
    "binary": "bce bce_with_logits binary_crossentropy binary_cross_entropy_with_logits "
    "binary_focal_crossentropy sigmoid_cross_entropy",
    "values": "l1 smooth_l1 mae mape mse msle huber log_cosh poisson poisson_nll soft_margin "
    "squared_hinge mean_absolute_error mean_absolute_percentage_error mean_squared_error "
    "mean_squared_logarithmic_error categorical_crossentropy categorical_focal_crossentropy "
    "categorical_hinge",
}


@attrs.frozen
class LossKind:
    """Each field is None where the loss does not say, as with one of the user's own."""

    targets: Targets | None = None
    scores: Scores | None = None
    ignored_label: int | None = None

    @classmethod
    def of(cls, loss: Any) -> "LossKind":
        """From a function, an instance, or a name."""
        ignored = getattr(loss, "ignore_index", getattr(loss, "ignore_class", None))
        if isinstance(loss, str):
            package, name = "keras", plain_name(loss)
        else:
            named = loss if inspect.isfunction(loss) else type(loss)
            package, name = named.__module__.partition(".")[0], plain_name(named.__name__)
        if package not in _FRAMEWORKS:
            return cls(ignored_label=ignored)
        known = (key for key in _NAMES if name in map(plain_name, _NAMES[key].split()))
        targets = next(known, None)
        if name == "hinge":
            targets = "classes" if package == "chainer" else "values"
        # Keras looks through a last sigmoid, so its from_logits does not tell.
        if targets != "binary" or package == "keras":
            return cls(targets, None, ignored)
        takes_logits = "logits" in name or "sigmoid" in name
        return cls(targets, LOGITS if takes_logits else PROBABILITIES, ignored)


def plain_name(name: str) -> str:
    """The same for `mse`, `mse_loss` and `MSELoss`."""
    return name.lower().replace("_", "").removesuffix("loss")
