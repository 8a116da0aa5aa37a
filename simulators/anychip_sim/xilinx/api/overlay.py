"""pynq.Bitstream and pynq.Overlay."""

import os
import pathlib
from typing import Any, ClassVar

from anychip_sim.xilinx import bitfile, hwh
from anychip_sim.xilinx.api.mmio import DefaultIP


class Bitstream:
    _devices: ClassVar[Any]

    def __init__(
        self, bitfile_name: str, dtbo: Any = None, partial: bool = False, device: Any = None
    ) -> None:
        if not isinstance(bitfile_name, str):
            raise TypeError("Bitstream name has to be a string.")
        if dtbo or partial:
            raise NotImplementedError("The simulator has no device trees or partial bitstreams.")
        self.device = device or self._devices.active_device
        if not os.path.isfile(bitfile_name):
            raise OSError(f"Bitstream file {bitfile_name} does not exist.")
        self.bitfile_name, self.timestamp = os.path.abspath(bitfile_name), ""
        self.binfile_name = ""

    def download(self) -> None:
        self.device.require_root()
        machine, handoff = self.device.machine, self._handoff()
        if not self.binfile_name:  # PYNQ copies it to /lib/firmware once, under its bare name.
            path = pathlib.Path(self.bitfile_name)
            self.binfile_name = f"{path.stem}.bin"
            machine.firmware[self.binfile_name] = path.read_bytes()
        try:
            machine.download(bitfile.read(machine.firmware[self.binfile_name]), handoff)
        except ValueError as error:
            raise RuntimeError(f"Cannot load {self.bitfile_name}: {error}.") from error
        self.timestamp = self.device.timestamp = f"download {machine.counts['downloads']}"
        self.device.bitfile_name = self.bitfile_name

    def _handoff(self) -> hwh.Handoff:
        path = pathlib.Path(self.bitfile_name).with_suffix(".hwh")
        try:
            return hwh.read(path.read_bytes())
        except (OSError, ValueError) as error:
            raise RuntimeError(f"Unable to find metadata for bitstream: {error}") from error


class Overlay(Bitstream):
    def __init__(
        self,
        bitfile_name: str,
        dtbo: Any = None,
        download: bool = True,
        ignore_version: bool = False,
        device: Any = None,
        gen_cache: bool = False,
    ) -> None:
        super().__init__(bitfile_name, dtbo, device=device)
        handoff = self._handoff()
        self.ip_dict = {k: v | {"device": self.device} for k, v in handoff.ip_dict.items()}
        first, second = handoff.divisors
        self.clock_dict = {0: {"enable": 1, "divisor0": first, "divisor1": second}}
        self._blocks: dict[str, DefaultIP] = {}
        if download:
            self.download()

    def __getattr__(self, name: str) -> DefaultIP:
        if name.startswith("_") or name not in vars(self).get("ip_dict", ()):
            raise AttributeError(f"Could not find IP or hierarchy {name} in overlay")
        if not self.is_loaded():
            raise RuntimeError("Overlay not currently loaded")
        if name not in self._blocks:
            self._blocks[name] = DefaultIP(self.ip_dict[name])
        return self._blocks[name]

    def is_loaded(self) -> bool:
        if self.timestamp:
            return bool(self.timestamp == self.device.timestamp)
        return bool(self.bitfile_name == self.device.bitfile_name)

    def free(self) -> None:
        """On a Zynq this leaves the design running and the buffers allocated."""
