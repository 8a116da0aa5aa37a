"""A model of timm, built from its config and its safetensors."""

from typing import Any

import torch

from anychip._support.checks import first_line
from anychip._support.explaining import explaining
from anychip.errors import UnavailableError
from anychip.hub.configs import MODEL_CONFIG, Configs
from anychip.hub.repository import Repository
from anychip.hub.weights import read_tensors

# Left to find the weights for itself, timm might take a pickle.
_NO_OTHER_SOURCE = dict.fromkeys(("source", "file", "url", "hf_hub_id"))


class _Network(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, output: str) -> None:
        super().__init__()
        self.model = model
        self.output = output

    def forward(self, pixel_values: torch.Tensor) -> dict[str, torch.Tensor]:
        return {self.output: self.model(pixel_values)}


def network(repository: Repository, configs: Configs) -> torch.nn.Module:
    return _Network(load(repository, configs), "logits" if configs.format else "features")


def load(repository: Repository, configs: Configs) -> Any:
    timm = _import_timm()
    folder = repository.fetch(MODEL_CONFIG).parent
    tensors = read_tensors(repository)
    advice = "Upgrade timm, or export the model to ONNX yourself."
    with explaining(f"timm cannot build {repository}", advice):
        return timm.create_model(
            f"local-dir:{folder}",
            pretrained=True,
            pretrained_cfg_overlay={"state_dict": tensors, **_NO_OTHER_SOURCE},
            exportable=True,
        )


def imagenet_names(configs: Configs) -> list[str] | None:
    """timm's configs leave out ImageNet's names, and its own tools go by the number of classes."""
    data = _import_timm().data
    subset = data.infer_imagenet_subset(dict(configs.model))
    if subset is None:
        return None
    classes = data.ImageNetInfo(subset)
    return [classes.index_to_description(index) for index in range(classes.num_classes())]


def _import_timm() -> Any:
    try:
        import timm.data
    except (ImportError, RuntimeError) as error:
        raise UnavailableError(
            f"timm does not import ({first_line(error)}). Install the torchvision that goes with "
            "your torch."
        ) from error
    return timm
