"""A torch module's layers by name, and the weights that a file has for them."""

import collections
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import torch
from torch import Tensor, nn

from anychip._support.checks import first_line
from anychip._support.files import open_for_reading
from anychip.errors import FileError, UnavailableError
from anychip.training.fine_tuning import start
from anychip.training.fine_tuning.layers import Layer, Layers, is_of_quantizer
from anychip.training.fine_tuning.start import Match

# Where training scripts keep the weights, beside the optimizer and the epoch.
_SECTIONS = ("state_dict", "model_state_dict", "model")
# What DataParallel, torch.compile and Lightning modules put before each name.
_WRAPPERS = ("module.", "_orig_mod.", "model.")


def layers_of(model: nn.Module) -> Layers:
    def layer(name: str, part: nn.Module) -> Layer:
        return Layer((name,), part, list(part.parameters()))

    # Not `named_children`, which would skip a layer that is used twice and shift the indices.
    outermost = [layer(name, part) for name, part in model._modules.items() if part is not None]
    scales = [each for each in outermost if is_of_quantizer(each.names[0])]
    outermost = [each for each in outermost if each not in scales]
    if outermost:  # A transformer's class token is in no layer, and comes before them all.
        weights = list(model.parameters(recurse=False))
        weights += [weight for each in (outermost[0], *scales) for weight in each.weights]
        outermost[0] = attrs.evolve(outermost[0], weights=weights)
    named = [layer(*pair) for pair in model.named_modules(remove_duplicate=False) if pair[0]]
    named += [Layer((name,), None, [weight]) for name, weight in model.named_parameters()]
    return Layers(outermost, [each for each in named if not is_of_quantizer(each.names[0])])


def match_weights(model: nn.Module, path: Path) -> Match:
    """By name. A file that is not the whole model's may be that of one part, such as a backbone."""
    readings = [_read(path)]
    while wrapper := next((w for w in _WRAPPERS if _most_start_with(readings[-1], w)), None):
        readings.append({name.removeprefix(wrapper): value for name, value in readings[-1].items()})
    whole = max((_match(model, saved) for saved in readings), key=lambda match: match.share)
    if start.is_enough(whole.share):
        return whole
    saved = readings[-1]
    shares = {name: _match(part, saved).share for name, part in model.named_modules() if name}
    best = max(shares.values(), default=0)
    places = [name for name, share in shares.items() if share == best]
    if not start.is_enough(best):
        return whole
    if len(places) > 1:
        raise start.two_places(path, places)
    placed = _match(model, {f"{places[0]}.{name}": value for name, value in saved.items()})
    # Numbered layers, as in a Sequential, have the same names in any network.
    is_mostly_used = 2 * len(placed.unused) < len(set(map(_layer_of, saved)))
    is_substantial = placed.share >= start.LEAST_OF_A_PART
    return attrs.evolve(placed, share=best) if is_mostly_used and is_substantial else whole


def _match(model: nn.Module, saved: Mapping[str, Any]) -> Match:
    # Brevitas leaves a scale out of its state_dict until it is calibrated.
    current = dict(model.named_parameters()) | model.state_dict(keep_vars=True)
    tensors = {name: value for name, value in current.items() if isinstance(value, Tensor)}
    resized = {
        _layer_of(name)
        for name, tensor in tensors.items()
        if name in saved and getattr(saved[name], "shape", None) != tensor.shape
    }
    # A layer is taken whole, since a bias is of no use without its weights.
    taken = {name: value for name, value in saved.items() if _layer_of(name) not in resized}
    filled = {id(tensors[name]) for name in taken if name in tensors}  # Some have two names.
    layers = collections.defaultdict(list)
    for name, tensor in tensors.items():
        # A scale that the file lacks is calibrated.
        if not (name.endswith("num_batches_tracked") or is_of_quantizer(name)):
            layers[_layer_of(name)].append(tensor)
    fresh = {
        name: missing
        for name, weights in layers.items()
        if (missing := [weight for weight in weights if id(weight) not in filled])
    }
    sizes = [(sum(w.numel() for w in ws), name not in fresh) for name, ws in layers.items()]
    known = set(map(_layer_of, current))
    if any(map(is_of_quantizer, current)):  # Scales for other bits are not missed.
        known.update(filter(is_of_quantizer, map(_layer_of, saved)))

    def apply() -> None:
        model.load_state_dict(taken, strict=False)

    return Match(
        share=start.share_of(sizes),
        fresh=dict(fresh),
        unused=[name for name in dict.fromkeys(map(_layer_of, saved)) if name not in known],
        apply=apply,
    )


def _layer_of(name: str) -> str:
    return name.rpartition(".")[0] or name


def _most_start_with(saved: Mapping[str, Any], prefix: str) -> bool:
    """A Lightning module may also hold a loss's weights, beside its model."""
    return 2 * sum(name.startswith(prefix) for name in saved) > len(saved)


def _read(path: Path) -> dict[str, Any]:
    start.check_suffix(path, "torch", start.TORCH_SUFFIXES)
    load = _safetensors_loader() if path.suffix == ".safetensors" else None
    with open_for_reading(path) as file:
        try:
            saved = load(file.read()) if load else torch.load(file, "cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise FileError(
                f"{path} is damaged, or holds Python objects that could run code as they load. "
                "Save the weights alone, with torch.save(model.state_dict(), path)."
            ) from error
        except MemoryError:
            raise
        except Exception as error:  # Each reader has errors of its own.
            raise FileError(f"{path} is no file of weights ({first_line(error)}).") from error
    for section in _SECTIONS:
        if isinstance(saved, Mapping) and isinstance(saved.get(section), Mapping):
            saved = saved[section]
    if not isinstance(saved, Mapping) or not any(map(torch.is_tensor, saved.values())):
        raise FileError(f"{path} holds no weights by name. Save the model's state_dict().")
    return {str(name): value for name, value in saved.items()}


def _safetensors_loader() -> Any:
    try:
        from safetensors.torch import load
    except ImportError as error:
        raise UnavailableError(
            "A .safetensors file needs its reader. Run: pip install safetensors"
        ) from error
    return load
