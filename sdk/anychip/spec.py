"""A device's name: NAME[:INDEX][,key=value...]."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

import attrs

from anychip._checks import brief
from anychip.errors import ArgumentError

_HEAD = re.compile(r"([a-z][\w-]*)\s*(?::\s*(\d{1,6}))?", re.ASCII)


@attrs.frozen
class DeviceSpec:
    name: str
    index: int = 0
    options: Mapping[str, str] = attrs.field(factory=dict, hash=False)

    def __str__(self) -> str:
        head = f"{self.name}:{self.index}" if self.index else self.name
        return ",".join([head, *(f"{key}={value}" for key, value in self.options.items())])

    @classmethod
    def parse(
        cls, spec: str | DeviceSpec | None = None, default: DeviceSpec | None = None
    ) -> DeviceSpec:
        """None means ANYCHIP_BACKEND. Where that is unset or empty: `default`, or else `cpu`."""
        if isinstance(spec, DeviceSpec):
            return spec
        origin = "ANYCHIP_BACKEND" if spec is None else "The device"
        if spec is None:
            spec = os.environ.get("ANYCHIP_BACKEND", "").strip()
            if not spec:
                return default or cls("cpu")
        head, *pairs = spec.split(",") if isinstance(spec, str) else [""]
        match = _HEAD.fullmatch(head.strip().lower())
        split = [pair.partition("=") for pair in pairs if pair.strip()]
        options = {key.strip().lower(): value.strip() for key, _, value in split}
        if not match or not all(key and value for key, value in options.items()):
            raise ArgumentError(
                f"{origin} is {brief(spec)}. Write NAME[:INDEX][,key=value...], "
                "such as 'cpu' or 'cpu,threads=1'."
            )
        if len(options) < len(split):
            raise ArgumentError(f"{origin} {brief(spec)} gives an option twice. Keep one.")
        return cls(match[1], int(match[2] or 0), options)
