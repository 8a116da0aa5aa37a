"""A discriminator of (input, output) and the softplus loss, beside their formulas in NumPy."""

import numpy as np
import pytest

from anychip.compat import import_chainer
from anychip.training import AdversarialStep

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # theirs, of NumPy's API
INPUT, TARGET = np.random.default_rng(0).normal(size=(2, 4, 1)).astype(np.float32)

# In each, the predictor doubles its input, and the discriminator gives 3 * output - input.


def on_torch():
    import torch

    class Judge(torch.nn.Linear):
        def forward(self, source, output, unused=None):
            return super().forward(output) - source

    models = {"predictor": torch.nn.Linear(1, 1, False), "discriminator": Judge(1, 1, False)}
    for model, weight in zip(models.values(), (2, 3), strict=True):
        torch.nn.init.constant_(model.weight, weight)
    return models, {name: torch.optim.SGD(m.parameters(), 0.1) for name, m in models.items()}


def on_keras(is_functional):
    import keras

    def times(weight):
        initializer = keras.initializers.Constant(weight)
        return keras.layers.Dense(1, use_bias=False, kernel_initializer=initializer)

    class Judge(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = times(3)

        def call(self, source, output):
            return self.dense(output) - source

    source, output = keras.Input([1]), keras.Input([1])
    judge = keras.Model([source, output], times(3)(output) - source) if is_functional else Judge()
    models = {"predictor": keras.Sequential([keras.Input([1]), times(2)]), "discriminator": judge}
    return models, {name: keras.optimizers.SGD(0.1) for name in models}


def on_chainer():
    chainer = import_chainer()

    class Judge(chainer.links.Linear):
        def forward(self, source, output):
            return super().forward(output) - source

    models = {
        "predictor": chainer.links.Linear(1, 1, nobias=True, initialW=2),
        "discriminator": Judge(1, 1, nobias=True, initialW=3),
    }
    return models, {name: chainer.optimizers.SGD(0.1).setup(m) for name, m in models.items()}


@pytest.mark.parametrize(
    "build", [on_torch, lambda: on_keras(True), lambda: on_keras(False), on_chainer]
)
@pytest.mark.parametrize(
    ("loss", "as_true", "as_fake"),
    [
        ("least_squares", lambda d: (d - 1) ** 2, lambda d: d**2),
        ("softplus", lambda d: np.logaddexp(0, -d), lambda d: np.logaddexp(0, d)),
    ],
)
def test_the_losses_equal_their_formulas_and_an_update_changes_them(build, loss, as_true, as_fake):
    step, batch = AdversarialStep(*build(), loss=loss), {"input": INPUT, "target": TARGET}
    on_fake, on_true = 5 * INPUT, 3 * TARGET - INPUT
    l1, fake, true = (
        abs(2 * INPUT - TARGET).mean(),
        as_fake(on_fake).mean(),
        as_true(on_true).mean(),
    )
    expected = {"predictor/l1": l1, "predictor/loss": l1 + as_true(on_fake).mean()}
    expected |= {"discriminator/fake": fake, "discriminator/true": true}
    expected |= {"discriminator/loss": fake + true}
    assert step(batch) == pytest.approx(expected, rel=1e-5)
    after = step.evaluate(batch)
    assert after["predictor/l1"] != pytest.approx(l1)
    assert after["discriminator/true"] != pytest.approx(true)
