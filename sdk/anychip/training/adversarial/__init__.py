"""Training a predictor against a discriminator, alike on torch, Keras and Chainer."""

from anychip.training.adversarial.losses import LossWeights
from anychip.training.adversarial.step import AdversarialStep

__all__ = ["AdversarialStep", "LossWeights"]
