"""The three ways in which a file states a recipe: ours, Hugging Face's and timm's."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from anychip._support.checks import arguments_in, brief, known_keys
from anychip.errors import RecipeError
from anychip.imaging.colour import IMAGENET_MEAN, IMAGENET_STD

Settings = dict[str, Any]

_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD}
_CLIP = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_BILINEAR, _BICUBIC = {"resample": 2}, {"resample": 3}
_SHORT_SIDE = {"default_to_square": False}
_CROPPED = {"do_center_crop": True, "crop_size": 224}

# What each family of transformers' image processors assumes where its config is silent.
_FAMILIES: dict[str, Settings] = {
    "vit": {**_BILINEAR, **_HALVES, "size": 224},
    "siglip": {**_BICUBIC, **_HALVES, "size": 224},
    "beit": {**_BICUBIC, **_HALVES, "size": 224, "crop_size": 224},
    "deit": {**_BICUBIC, **_HALVES, **_CROPPED, "size": 256},
    "bit": {**_BICUBIC, **_CLIP, **_CROPPED, **_SHORT_SIDE, "size": 224},
    "clip": {**_BICUBIC, **_CLIP, **_CROPPED, **_SHORT_SIDE, "size": 224},
    "convnext": {**_BICUBIC, **_HALVES, **_SHORT_SIDE, "size": 384, "crop_pct": 0.875},
    "mobilenetv1": {**_BILINEAR, **_HALVES, **_CROPPED, **_SHORT_SIDE, "size": 256},
    "mobilenetv2": {**_BILINEAR, **_HALVES, **_CROPPED, **_SHORT_SIDE, "size": 256},
    "mobilevit": {
        **_BICUBIC,
        **_CROPPED,
        **_SHORT_SIDE,
        "do_normalize": False,
        "do_flip_channel_order": True,
    },
    "segformer": {**_BILINEAR, **_IMAGENET, "size": 512},
    "detr": {**_BILINEAR, **_IMAGENET, **_SHORT_SIDE, "size": 800, "max_size": 1333},
    "yolos": {**_BILINEAR, **_IMAGENET, **_SHORT_SIDE, "size": 800, "max_size": 1333},
    "rtdetr": {**_BILINEAR, **_IMAGENET, "size": 640, "do_normalize": False},
    "blip": {**_BICUBIC, **_CLIP, "size": 384},
    "owlvit": {**_BICUBIC, **_CLIP, "size": 768, "crop_size": 768},
    "dinov3vit": {**_BILINEAR, **_IMAGENET, "size": 224},
}
_FAMILIES |= dict.fromkeys(("chineseclip", "vithybrid"), _FAMILIES["clip"])
_FAMILIES |= dict.fromkeys(("conditionaldetr", "deformabledetr"), _FAMILIES["detr"])
# With no pad_size, these families' do_pad only brings a batch's images to one size.
_KNOWN_STEPS = {
    *("do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_flip_channel_order"),
    *("do_convert_rgb", "do_pad", "do_reduce_labels", "do_convert_annotations"),
}
# Other keys that ask for a step that a recipe cannot express
_FOREIGN_KEYS = {
    *("keep_aspect_ratio", "rescale_offset", "include_top", "pad_size", "image_grid_pinpoints"),
}

_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}
_HUB_MARKS = {"image_processor_type", "feature_extractor_type", "do_resize", "image_mean"}
_TIMM_FITS = {"center": "crop", "squash": "stretch", "border": "letterbox"}


def recipe_arguments(document: object, overrides: Settings, fields: Collection[str]) -> Settings:
    """The arguments for Preprocess, whose names are `fields`. `overrides` win over the document."""
    if not isinstance(document, Mapping):
        raise RecipeError(
            f"A recipe is keys with values, such as 'width: 224', not {brief(document)}."
        )
    try:
        # Ours first: a recipe with one foreign key must not be read by foreign rules.
        if {"width", "height", "fit"} & {str(key).lower() for key in document}:
            arguments = _from_ours(document, fields)
        elif _HUB_MARKS & document.keys():
            arguments = _from_hugging_face(document, overrides)
        elif "pretrained_cfg" in document or {"input_size", "interpolation"} <= document.keys():
            arguments = _from_timm(document.get("pretrained_cfg", document))
        else:
            arguments = _from_ours(document, fields)
    except RecipeError:
        raise
    except KeyError as error:
        raise RecipeError(
            f"This model config does not give {error}. Add it, or write the recipe by hand."
        ) from error
    except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise RecipeError(
            f"This model config has an odd value ({type(error).__name__}: {error}). "
            "Write the recipe by hand."
        ) from error
    arguments |= overrides
    if missing := [key for key in ("width", "height") if key not in arguments]:
        raise RecipeError(
            f"The recipe has no {' and no '.join(missing)}; its keys are {brief(list(arguments))}. "
            "Give both width and height."
        )
    return arguments


def edge_limits(document: Mapping[str, Any]) -> tuple[int, int] | None:
    """The short side, and the most for the long one, if a processor sizes images as DETR's does."""
    family = _family_of(document)
    if not _FAMILIES.get(family, {}).get("max_size") or document.get("do_resize") is False:
        return None
    config = _FAMILIES[family] | {k: v for k, v in document.items() if v is not None}
    size = config["size"]
    edges = size if isinstance(size, Mapping) else {"shortest_edge": size}
    if not edges.keys() & {"shortest_edge", "longest_edge"}:
        return None
    longest = edges.get("longest_edge") or config["max_size"]
    shortest = edges.get("shortest_edge") or longest
    return (shortest, longest) if isinstance(shortest, int) and isinstance(longest, int) else None


def _from_ours(document: Mapping[Any, Any], fields: Collection[str]) -> Settings:
    if "model_type" in document:
        raise RecipeError(
            "This describes a model, not its images. Use the preprocessor_config.json beside it."
        )
    return arguments_in(document, "recipe key", fields, RecipeError)


def _from_timm(config: Mapping[str, Any]) -> Settings:
    depth, height, width = config["input_size"]
    mode = config.get("crop_mode") or "center"
    known_keys("timm crop_mode", [mode], _TIMM_FITS, RecipeError)
    mean = config.get("mean", _IMAGENET["image_mean"])
    arguments = {
        "width": width,
        "height": height,
        "fit": _TIMM_FITS[mode],
        "crop_fraction": config.get("crop_pct") or 0.875,
        "filter": config.get("interpolation", "bicubic"),
        "antialias": True,
        "channels": {1: "gray", 3: "rgb"}[depth],
        "mean": mean,
        "std": config.get("std", _IMAGENET["image_std"]),
    }
    if mode == "border":
        arguments["fill"] = [round(255 * value) for value in mean]
    return arguments


def _processor_of(document: Mapping[str, Any]) -> str:
    """The first ViT configs name none."""
    named = document.get("image_processor_type") or document.get("feature_extractor_type")
    return str(named or "vit")


def _family_of(document: Mapping[str, Any]) -> str:
    return re.sub(r"(ImageProcessor|FeatureExtractor).*", "", _processor_of(document)).lower()


def _from_hugging_face(document: Mapping[str, Any], overrides: Settings) -> Settings:
    processor, family = _processor_of(document), _family_of(document)
    if family not in _FAMILIES:  # Its class may do steps that its config does not name.
        raise RecipeError(
            f"anychip does not know the steps of {brief(processor)}, which may do more than "
            "resize, crop and normalise. Write the recipe by hand."
        )
    config = _FAMILIES[family] | {k: v for k, v in document.items() if v is not None}
    for key, value in config.items():
        is_foreign = key in _FOREIGN_KEYS or (key.startswith("do_") and key not in _KNOWN_STEPS)
        if value and is_foreign:
            raise RecipeError(
                f"{key} asks for a step that a recipe does not have. "
                "Write the nearest recipe by hand."
            )
    arguments = {
        "filter": _PILLOW_FILTERS[config["resample"]],
        "antialias": True,
        "channels": "bgr" if config.get("do_flip_channel_order") else "rgb",
        "scale": config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1,
    }
    if config.get("do_normalize", True):
        arguments |= {"mean": config["image_mean"], "std": config["image_std"]}
    if framing := _hub_framing(config, family):
        return arguments | framing
    if not {"width", "height"} <= overrides.keys():
        raise RecipeError(
            f"This processor gives each image a size of its own (size: {brief(config['size'])}), "
            "and a recipe has one. Choose it: Preprocess.load(path, width=..., height=...)."
        )
    return arguments | {"fit": "letterbox"}


def _hub_framing(config: Settings, family: str) -> Settings | None:
    """None if the size of the result depends on the image."""
    size = config["size"]
    if isinstance(size, int) and not config.get("default_to_square", True):
        size = {"shortest_edge": size}
    short_side = size.get("shortest_edge") if isinstance(size, Mapping) else None
    if not config.get("do_resize", True) or (isinstance(size, Mapping) and "longest_edge" in size):
        return None
    if family == "convnext" and short_side:
        arguments = {"width": short_side, "height": short_side}
        if short_side >= 384:  # It stretches from this size up.
            return arguments
        return arguments | {
            "fit": "crop",
            "crop_fraction": config["crop_pct"],
            "crop_rounding": "down",
        }
    if not config.get("do_center_crop"):
        return None if short_side else _hub_size(size)

    crop, frame = _hub_size(config["crop_size"]), _hub_size(short_side or size)
    fraction = crop["width"] / frame["width"]
    if fraction > 1 or crop["height"] / frame["height"] != fraction:
        raise RecipeError(
            f"A recipe cannot take crop_size {crop} from size {size}: its crop is the same "
            "fraction of both sides. Write the nearest recipe by hand."
        )
    fit = "crop" if short_side else "stretch"
    return crop | {"fit": fit, "crop_fraction": fraction, "crop_rounding": "down"}


def _hub_size(size: Any) -> Settings:
    if isinstance(size, Mapping):
        return {"width": size["width"], "height": size["height"]}
    height, width = (size, size) if isinstance(size, int) else size
    return {"width": width, "height": height}
