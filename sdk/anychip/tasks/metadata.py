"""The task, names and recipe that ultralytics and YOLOv5 write into an ONNX file."""

import ast
import re
from collections.abc import Mapping
from typing import Any

import attrs

from anychip import limits
from anychip._support.checks import brief
from anychip._support.numbers import whole_numbers
from anychip.errors import Error, ModelError
from anychip.graphs.graph import MODEL_FILE, Graph
from anychip.imaging.colour import IMAGENET_MEAN, IMAGENET_STD
from anychip.imaging.geometry import Size
from anychip.imaging.recipe import Preprocess, RecipeArguments
from anychip.tasks.recipes import BY_FORMAT, ImageInput
from anychip.tasks.task import Task

_FORMATS = {
    "detect": "yolov8",
    "segment": "yolov8-seg",
    "pose": "yolov8-pose",
    "classify": "classify",
    "semantic": "semantic",
}
_CENTRE_CROP: RecipeArguments = {"fit": "crop", "antialias": True}
_YOLOV5_CLASSIFIER: RecipeArguments = {
    "fit": "crop",
    "mean": IMAGENET_MEAN,
    "std": IMAGENET_STD,
}


@attrs.frozen
class Description:
    task: Task
    recipe: Preprocess | None


def describe(graph: Graph) -> Description | None:
    """None if the model does not describe itself."""
    import onnx

    model = onnx.load_model_from_string(graph.files[MODEL_FILE])
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if not metadata.keys() >= {"names", "stride"}:
        return None
    if (kind := metadata.get("task", "detect")) not in _FORMATS:
        raise ModelError(
            f"{graph.name} is for the task {brief(kind)}, which anychip has no format for. "
            "Give it a recipe and no task, and decode its outputs yourself."
        )
    try:
        return _read(metadata, graph)
    except (Error, MemoryError, RecursionError, SyntaxError, TypeError, ValueError) as error:
        raise ModelError(
            f"The metadata of {graph.name} cannot be read ({error}). Export it again, or give its "
            "format, names and recipe."
        ) from error


def _read(metadata: Mapping[str, str], graph: Graph) -> Description:
    names = _literal(metadata, "names")
    if not isinstance(names, list | dict):  # Text would be taken for a file's name.
        raise ValueError(f"its names are {brief(names)}")
    if "task" in metadata:
        format, steps = _of_ultralytics(metadata, graph)
    elif len(graph.signature.outputs[0].shape or ()) == 2:
        format, steps = "classify", _YOLOV5_CLASSIFIER
    else:
        format, steps = "yolov5", BY_FORMAT["yolov5"]
    task = Task.from_dict(
        {"format": format, "names": names, "keypoint_shape": _literal(metadata, "kpt_shape")}
    )
    sides = whole_numbers("imgsz", _literal(metadata, "imgsz") or 640)
    if not sides:
        raise ValueError("its imgsz is empty")
    image = ImageInput.of(graph.signature)
    return Description(task, image.recipe(steps, Size(sides[-1], sides[0])) if image else None)


def _of_ultralytics(metadata: Mapping[str, str], graph: Graph) -> tuple[str, RecipeArguments]:
    format = _FORMATS[metadata["task"]]
    if format == "classify":
        return format, _CENTRE_CROP
    # Releases before 8.4 write neither `head` nor `end2end`.
    if re.search("rt-?detr", metadata.get("head") or metadata.get("description", ""), re.I):
        return "rtdetr", {"fit": "stretch"}
    has_nms = re.search(r"'nms': True", metadata.get("args", ""))
    is_list = (graph.signature.outputs[0].shape or ())[2:] == (6,)
    if format != "semantic" and (has_nms or is_list or metadata.get("end2end") == "True"):
        format = "boxes"
    return format, BY_FORMAT["yolov8"]


def _literal(metadata: Mapping[str, str], key: str) -> Any:
    """The values are Python's own `str` of a list or a dict, which is not JSON."""
    text = metadata.get(key, "None")
    if len(text) > limits.YAML_BYTES:
        raise ValueError(f"its {key} are past {limits.YAML_BYTES:,} characters")
    return ast.literal_eval(text)
