"""The models that a config names, with all that goes with them. This loads no framework."""

import functools
from typing import Self

import attrs

from anychip._support.checks import as_switch, flag
from anychip._support.spelling import spelling
from anychip.datasets.boxes import DetectionData
from anychip.errors import ArgumentError, ModelError
from anychip.hub import libraries
from anychip.hub.address import PREFIX, Address, is_hub_name
from anychip.hub.configs import Configs
from anychip.hub.repository import Repository
from anychip.imaging.recipe import Preprocess
from anychip.training.config.fields import as_dropout
from anychip.training.config.images import Resolutions, recipe_of
from anychip.training.config.keys import Keys
from anychip.training.fine_tuning.start import is_unset
from anychip.training.loading.splits import Splits
from anychip.training.named import defaults, recipes

CLASSIFIER, DETECTOR = "classifier", "detector"
NAME_KEYS = ("model.name", "training.model.name")
_BACKBONE = "hf:timm/resnet18.a1_in1k"


@attrs.frozen
class NamedModel:
    """A built-in model, or a classifier from the hub."""

    name: str
    keys: Keys

    @classmethod
    def of(cls, keys: Keys) -> Self | None:
        """None if the config names no model of ours."""
        name = next((str(keys.peek(key)).strip() for key in NAME_KEYS if keys.peek(key)), "")
        if not (is_hub_name(name) or spelling(name) in (CLASSIFIER, DETECTOR)):
            return None
        for key in NAME_KEYS:
            keys.take(key)
        return cls(name if is_hub_name(name) else spelling(name), keys)

    @property
    def finds_boxes(self) -> bool:
        return self.name == DETECTOR

    def complete_config(self, splits: Splits) -> None:
        """Give the config the model's own value for each setting that it leaves out."""
        self._check_data(splits)
        if self.finds_boxes:
            recipe = recipes.for_detector(splits.train)
            settings = defaults.FOR_DETECTOR
        elif self.name == CLASSIFIER:
            recipe = recipes.for_classifier(splits.train)
            settings = defaults.FOR_CLASSIFIER
        else:
            configs = Configs.of(self._hub_model)
            recipe = recipes.of_hub_model(configs)
            settings = defaults.for_hub_model(configs)
        recipes.complete(self.keys, recipe)
        settings.complete(self.keys, splits, wants_pretrained(self.keys))

    def loss(self) -> object:
        if not self.finds_boxes:
            return "cross_entropy"
        self._check_libraries()
        from anychip.training.named.detector_loss import DetectorLoss

        resolutions = Resolutions.of(self.keys)
        return DetectorLoss([self._recipe().size, *(resolutions.sizes if resolutions else ())])

    def build(self, classes: int, seed: int) -> object:
        """The torch module, with a new head."""
        self._check_libraries()
        import torch

        from anychip.hub.features import features_of
        from anychip.training.named.classifier import Classifier
        from anychip.training.named.detector import Detector
        from anychip.training.named.resnet import ResNet

        torch.manual_seed(seed)
        recipe = self._recipe()
        is_pretrained = wants_pretrained(self.keys)
        dropout = as_dropout(self._take("dropout", "training.dropout", default=0))
        if is_hub_name(self.name):
            if not is_pretrained:
                raise ArgumentError(f"{self.name} starts from its own weights. Remove pretrained.")
            body, width = features_of(self._hub_model, recipe)
            return Classifier(body, width, classes, dropout)
        source = self._take("backbone")
        if source and not is_pretrained:
            raise ArgumentError("model.backbone names weights, and pretrained is off. Keep one.")
        if is_pretrained:
            name = PREFIX + str(source or _BACKBONE).removeprefix(PREFIX)
            backbone = ResNet.pretrained(self._repository(name), recipe)
        else:
            backbone = ResNet(channels=recipe.shape[0])
        if self.finds_boxes:
            return Detector(backbone, classes, dropout)
        return Classifier(backbone, backbone.widths[-1], classes, dropout)

    def _take(self, name: str, *others: str, default: object = None) -> object:
        return self.keys.take(f"model.{name}", f"training.model.{name}", *others, default=default)

    def _recipe(self) -> Preprocess:
        recipe = recipe_of(self.keys, "nchw", None)
        if not recipe:
            raise ArgumentError("model.input_shape is empty. Give its sides, or remove it.")
        if (recipe.layout, recipe.dtype) != ("nchw", "float32"):
            raise ArgumentError(
                f"{self.name} takes float32 in the layout nchw. Remove preprocessing.layout and "
                "preprocessing.dtype."
            )
        return recipe

    @functools.cached_property
    def _hub_model(self) -> Repository:
        """Opened once, so that the recipe and the weights come from the same commit."""
        return self._repository(self.name)

    def _repository(self, name: str) -> Repository:
        """A folder, like any path in the config, is looked for from the config's own."""
        beside = self.keys.folder / name.removeprefix(PREFIX)
        return Repository.open(Address(beside) if beside.is_dir() else Address.parse(name))

    def _check_libraries(self) -> None:
        libraries.versions(("torch", "safetensors"), f"Training {self.name}")

    def _check_data(self, splits: Splits) -> None:
        if self.finds_boxes != isinstance(splits.train, DetectionData):
            has, other = ("no boxes", CLASSIFIER) if self.finds_boxes else ("boxes", DETECTOR)
            raise ModelError(
                f"The dataset has {has}, which {self.name} cannot learn from. "
                f"Set model.name to {other}."
            )
        if not self.finds_boxes and splits.class_count < 2:
            raise ModelError(
                f"{self.name} needs at least two classes to tell apart. Give the dataset a "
                "folder for each, or set dataset.class_names."
            )


def wants_pretrained(keys: Keys) -> bool:
    """`model.pretrained` decides, and otherwise ST's `pretrained_weights`."""
    weights = keys.take("model.pretrained_weights", "training.model.pretrained_weights")
    switch = keys.take("model.pretrained", "training.model.pretrained")
    if switch is not None:
        return flag("model.pretrained", switch)
    if weights is None or spelling(weights) == "imagenet":
        return True
    if is_unset(as_switch(weights)):
        return False
    raise ArgumentError(
        f"pretrained_weights must be imagenet, not {weights}. Name a file in model.weights."
    )
