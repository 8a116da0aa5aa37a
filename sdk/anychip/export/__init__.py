"""Frameworks' models to ONNX. No framework is imported unless the caller already has."""

import sys

import numpy as np
import onnx

from anychip.errors import ArgumentError
from anychip.recipe import Preprocess


def to_onnx(model: object, example: object, recipe: Preprocess | None) -> onnx.ModelProto | None:
    """None if `model` belongs to no framework that can be exported."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module):
        return None
    if example is None:
        if recipe is None:
            raise ArgumentError(
                f"Exporting {type(model).__name__} needs an input to trace it with. "
                "Pass example=..., or a preprocess recipe."
            )
        example = np.zeros((1, *recipe.shape), recipe.dtype)
    from anychip.export.from_torch import export

    return export(model, example)
