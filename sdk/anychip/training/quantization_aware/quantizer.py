"""Brevitas's integer quantiser, with a scale that is calibrated and then learnt."""

import warnings

import torch
from torch import Tensor, nn

with warnings.catch_warnings(action="ignore"):  # of its own deprecations and optional packages
    from brevitas.core.quant import IntQuant
    from brevitas.export.onnx.qonnx.function import BrevitasQuantOp

_SAMPLES = 2**14  # of an activation, from each batch
_CANDIDATES = torch.logspace(0, -1.5, 40).tolist()  # as shares of the scale that clips nothing


class Quantizer(nn.Module):
    """It holds the scale itself, as Brevitas's layers make theirs anew when weights are loaded.

    The scale is `start * exp(growth)`. So it stays positive, one learning rate suits scales of
    every size, and weight decay pulls it only towards its calibrated value.
    """

    start: Tensor
    is_calibrated: Tensor

    def __init__(self, bits: int, is_signed: bool, channels: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.bits = bits
        # FINN packs weights into DSPs only without the lowest level. Few bits cannot spare that.
        is_narrow = bool(channels) and bits >= 4
        self.rounding = IntQuant(is_narrow, is_signed, input_view_impl=nn.Identity())
        self.growth = nn.Parameter(torch.zeros(channels))
        self.register_buffer("start", torch.ones(channels))
        self.register_buffer("is_calibrated", torch.tensor(False))
        self._seen: list[Tensor] | None = None

    @property
    def scale(self) -> Tensor:
        return self.start * self.growth.exp()

    def forward(self, x: Tensor) -> Tensor:
        if self._seen is not None:
            self._observe(self._seen, x.detach())
            return x.clone()  # The caller tells the two apart by identity.
        if not torch.onnx.is_in_onnx_export():
            return self._round(x, self.scale)
        # As numbers, so that the graph has a constant and no arithmetic to round differently.
        constants = map(torch.tensor, (self.scale.tolist(), 0.0, float(self.bits)))
        form = self.rounding.narrow_range, self.rounding.signed, "ROUND"
        exported: Tensor = BrevitasQuantOp.torchscript.apply(x, *constants, *form)
        return exported

    def fix_range(self, low: float, high: float) -> None:
        """For values whose ends are known. The scale then stays as it is."""
        self._begin_at(self._covering(torch.tensor(low), torch.tensor(high)))
        self.growth.requires_grad = False
        # Starting weights may be from a run with other ends.
        self.register_buffer("start", self.start, persistent=False)

    def begin_calibration(self) -> None:
        """Until `end_calibration`, it only watches."""
        self._seen = []

    def end_calibration(self) -> None:
        """Take the scale with the least squared error, if it has seen any values."""
        seen, self._seen = self._seen, None
        if not seen:
            return
        rows = torch.cat(seen, 1).nan_to_num(0, 0, 0)
        widest = self._covering(rows.amin(1, keepdim=True), rows.amax(1, keepdim=True))
        # A channel of zeros may yet learn, and needs steps of the size that the others have.
        widest = widest.where(widest > 0, widest.max() if widest.any() else 1 / 2**self.bits)
        scales = torch.stack([widest * share for share in _CANDIDATES])
        errors = torch.stack([(self._round(rows, s) - rows).square().sum(1) for s in scales])
        self._begin_at(scales[..., 0].gather(0, errors.argmin(0, keepdim=True)))

    def _observe(self, seen: list[Tensor], x: Tensor) -> None:
        if self.start.ndim:  # Weights are the same for every batch.
            axis = self.start.shape.index(self.start.numel()) if self.start.numel() > 1 else 0
            seen[:] = [x.movedim(axis, 0).reshape(self.start.numel(), -1)]
        elif x.numel():
            picks = torch.randint(x.numel(), (_SAMPLES,), device=x.device)
            seen.append(x.reshape(1, -1)[:, picks].to(self.start.dtype))

    def _round(self, x: Tensor, scale: Tensor) -> Tensor:
        rounded: Tensor = self.rounding(scale, 0.0, scale.new_full((), self.bits), x)
        return rounded

    def _covering(self, low: Tensor, high: Tensor) -> Tensor:
        bits = high.new_full((), self.bits)
        lowest, highest = self.rounding.min_int(bits), self.rounding.max_int(bits)
        scale: Tensor = high / highest
        return scale.maximum(low / lowest) if self.rounding.signed else scale

    def _begin_at(self, scale: Tensor) -> None:
        self.start.copy_(scale.reshape(self.start.shape))
        self.growth.detach().zero_()
        self.is_calibrated.fill_(True)
