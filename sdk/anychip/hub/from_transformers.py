"""A model of transformers, built from its config and its safetensors."""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from anychip._support.explaining import explaining
from anychip.errors import ModelError
from anychip.hub import libraries, timm_backbones
from anychip.hub.configs import Configs
from anychip.hub.padding import hide_padding
from anychip.hub.repository import Repository
from anychip.hub.weights import read_tensors
from anychip.imaging.geometry import Size

_TASK_OUTPUTS = ("logits", "pred_boxes")


class _Network(torch.nn.Module):
    """Gives plain tensors by name, and for a task only those that it reads."""

    def __init__(self, model: torch.nn.Module, has_task: bool, options: dict[str, Any]) -> None:
        super().__init__()
        self.model = model
        self.has_task = has_task
        self.options = options

    def forward(
        self, pixel_values: torch.Tensor, pixel_mask: torch.Tensor | None = None
    ) -> dict[str, torch.Tensor]:
        inputs = {"pixel_values": pixel_values}
        if pixel_mask is not None:
            inputs["pixel_mask"] = pixel_mask
        outputs = self.model(**inputs, **self.options, return_dict=True)
        return {
            name: value
            for name, value in outputs.items()
            if torch.is_tensor(value) and (name in _TASK_OUTPUTS or not self.has_task)
        }


def network(repository: Repository, configs: Configs, size: Size) -> torch.nn.Module:
    with _quietly():
        model, report = _load(repository, configs, _model_class(configs))
    _check_loaded(report["missing_keys"], report["unexpected_keys"], configs)
    if configs.can_ignore_padding:
        hide_padding(model)
    return _Network(model, configs.format is not None, _options(model, size))


def headless(repository: Repository, configs: Configs, size: Size) -> tuple[Any, dict[str, Any]]:
    """A classifier whose logits are its features, and the options to call it with."""
    config_class = _model_class(configs).config_class
    classifiers: Any = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    model_class = classifiers.get(config_class, None)
    if isinstance(model_class, tuple):  # The others have a second head, for distillation.
        model_class = model_class[0]
    with _quietly():
        model, report = _load(repository, configs, model_class) if model_class else (None, {})
    if model is None or not hasattr(model, "classifier"):
        raise ModelError(f"transformers has no classifier for {repository}. Name another model.")
    missing = [key for key in report["missing_keys"] if not key.startswith("classifier.")]
    _check_loaded(missing, [], configs)
    model.classifier = torch.nn.Identity()
    return model, _options(model, size)


def _options(model: Any, size: Size) -> dict[str, Any]:
    if "interpolate_pos_encoding" not in inspect.signature(model.forward).parameters:
        return {}
    side = getattr(model.config, "image_size", None)
    return {"interpolate_pos_encoding": size != (side, side)}


def _load(repository: Repository, configs: Configs, model_class: Any) -> tuple[Any, Any]:
    """transformers is given values and no path, so that it cannot pick a file for itself."""
    failure = f"transformers cannot build {repository}"
    advice = "Upgrade transformers, or export the model to ONNX yourself."
    with explaining(failure, advice):
        config = model_class.config_class.from_dict(dict(configs.model))
    tensors = read_tensors(repository)
    backbone = getattr(config, "backbone_config", None)
    if backbone and backbone.model_type == "timm_backbone":
        if resnet := timm_backbones.resnet_like(backbone):
            config.backbone_config = resnet
            tensors = timm_backbones.renamed(tensors)
        else:
            libraries.versions(("timm",), f"The backbone of {repository}")
            backbone.use_pretrained_backbone = False
    with explaining(failure, advice):
        model, report = model_class.from_pretrained(
            None,
            config=config,
            state_dict=tensors,
            dtype=torch.float32,
            attn_implementation="eager",  # A config may name a kernel to download.
            output_loading_info=True,
        )
    return model, report


def _model_class(configs: Configs) -> Any:
    name = configs.architecture
    if "quantization_config" in configs.model:
        raise ModelError(
            f"{configs.name} is quantised for torch. Name the model that it came from."
        )
    found = getattr(transformers, name, None) if name else None
    is_known = isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)
    if "auto_map" in configs.model and not is_known:
        raise ModelError(
            f"{configs.name} needs code from its repository, which anychip never runs. If you "
            "trust it, load it yourself and pass the module to anychip.compile."
        )
    if not is_known:
        raise ModelError(
            f"{configs.name} has the architecture {name!r}, which transformers "
            f"{transformers.__version__} lacks. Check its config.json, or upgrade transformers."
        )
    return found


def _check_loaded(missing: Iterable[str], unexpected: Iterable[str], configs: Configs) -> None:
    """transformers would only warn, and leave a layer random."""
    problems = {"lack": missing}
    if configs.format:  # A bare backbone's file may well have a head too.
        problems["also have"] = unexpected
    for problem, keys in problems.items():
        if keys := sorted(key for key in keys if not key.endswith("num_batches_tracked")):
            more = f" and {len(keys) - 1} more" if keys[1:] else ""
            raise ModelError(
                f"The weights of {configs.name} do not fit {configs.architecture}: they {problem} "
                f"{keys[0]}{more}. Check that its config.json belongs to them."
            )


@contextmanager
def _quietly() -> Iterator[None]:
    logging: Any = transformers.logging  # It has no annotations.
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
