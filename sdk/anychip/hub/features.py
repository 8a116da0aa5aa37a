"""A hub model without its classifier, for a new one to be trained on."""

from typing import Any

import torch
from torch import Tensor, nn

from anychip._support.explaining import explaining
from anychip.errors import ModelError
from anychip.hub import from_timm, libraries, weights
from anychip.hub.configs import Configs
from anychip.hub.repository import Repository
from anychip.imaging.recipe import Preprocess


class Features(nn.Module):
    def __init__(self, model: nn.Module, options: dict[str, Any]) -> None:
        super().__init__()
        self.model = model
        self.options = options

    def forward(self, image: Tensor) -> Tensor:
        result = self.model(image, **self.options)
        features: Tensor = getattr(result, "logits", result)
        return features.flatten(1)


def features_of(repository: Repository, recipe: Preprocess) -> tuple[nn.Module, int]:
    """A module in training mode, and how many features it gives for each picture."""
    configs = Configs.of(repository)
    if configs.format not in ("classify", None):
        raise ModelError(
            f"{repository} is not a classifier, and only those train from the hub. For boxes, set "
            "model.name to detector."
        )
    weights.safetensors_files(repository)
    libraries.versions(("timm" if configs.is_timm else "transformers",), f"Training {repository}")
    with libraries.without_telemetry():
        if configs.is_timm:
            model = from_timm.load(repository, configs)
            model.reset_classifier(0)
            module = Features(model, {})
        else:
            from anychip.hub import from_transformers

            module = Features(*from_transformers.headless(repository, configs, recipe.size))
    failure = f"{repository} does not take an input of {list(recipe.shape)}"
    with explaining(failure, "Remove model.input_shape and color_mode."), torch.no_grad():
        width = module.eval()(torch.zeros(1, *recipe.shape)).shape[1]
    return module.train(), width
