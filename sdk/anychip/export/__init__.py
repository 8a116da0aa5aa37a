"""Frameworks' models to ONNX. No framework is imported unless the caller already has."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from anychip._imports import check_triton_can_load
from anychip.errors import ArgumentError
from anychip.recipe import Preprocess

if TYPE_CHECKING:
    import onnx


def is_torch_module(model: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def example_for(model: object, example: object, recipe: Preprocess | None) -> object:
    if example is not None:
        return example
    if recipe is None:
        raise ArgumentError(
            f"{type(model).__name__} needs an input to trace it with. "
            "Pass example=..., or a preprocess recipe."
        )
    return np.zeros((1, *recipe.shape), recipe.dtype)


def to_onnx(model: Any, example: object, recipe: Preprocess | None) -> "onnx.ModelProto | None":
    """None if `model` belongs to no framework that can be exported."""
    if not is_torch_module(model):
        return None
    check_triton_can_load()
    if is_brevitas_module(model):
        from anychip.export.from_brevitas import export
    else:
        from anychip.export.from_torch import export

    return export(model, example_for(model, example, recipe))


def is_brevitas_module(module: Any) -> bool:
    if not is_torch_module(module):
        return False
    kinds = (kind for part in module.modules() for kind in type(part).__mro__)
    return any(kind.__module__.startswith("brevitas.") for kind in kinds)
