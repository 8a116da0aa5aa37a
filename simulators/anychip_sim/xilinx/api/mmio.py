"""pynq.MMIO, and an overlay's blocks."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np


class _Words:
    """Stands for the mapped array, since touching a register has effects."""

    dtype = np.dtype(np.uint32)

    def __init__(self, machine: Any, base: int, count: int) -> None:
        self._machine, self._addresses = machine, range(base, base + 4 * count, 4)

    def __len__(self) -> int:
        return len(self._addresses)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return np.array([*map(self._machine.read, self._addresses[key])], np.uint32)
        return np.uint32(self._machine.read(self._addresses[key]))

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(key, slice):
            self._machine.write(self._addresses[key], np.asarray(value, np.uint32).item())
            return
        addresses = self._addresses[key]
        words = np.broadcast_to(np.asarray(value, np.uint32), len(addresses))
        for address, word in zip(addresses, words.tolist(), strict=True):
            self._machine.write(address, word)


class MMIO:
    _devices: ClassVar[Any]

    def __init__(self, base_addr: int, length: int = 4, device: Any = None) -> None:
        self.device = device or self._devices.active_device
        if base_addr < 0 or length < 0:
            raise ValueError("Base address or length cannot be negative.")
        self.device.require_root()
        self.base_addr, self.length = base_addr, length
        self.array = _Words(self.device.machine, base_addr, length // 4)

    def read(self, offset: int = 0, length: int = 4, word_order: str = "little") -> int:
        if length not in (1, 2, 4, 8) or word_order not in ("little", "big"):
            raise ValueError("MMIO reads 1, 2, 4 or 8 bytes, little or big endian.")
        index = _word_index(offset, "read")
        if length < 8:
            return int(self.array[index]) % (1 << 8 * length)
        low, high = (int(self.array[index + i]) for i in (0, 1))
        return high << 32 | low if word_order == "little" else low << 32 | high

    def write(self, offset: int, data: int | bytes) -> None:
        index = _word_index(offset, "write")
        if type(data) is int:
            self.array[index] = data % 2**32 if -(2**31) <= data < 0 else data
        elif type(data) is not bytes:
            raise ValueError("Data type must be int or bytes.")
        elif len(data) % 4:
            raise MemoryError("Unaligned write: data length must be multiple of 4.")
        elif index + len(data) // 4 > len(self.array):
            raise IndexError(f"{len(data)} bytes at {offset} pass the block's {self.length}.")
        else:
            self.array[index : index + len(data) // 4] = np.frombuffer(data, "<u4")

    write_mm = write


def _word_index(offset: int, action: str) -> int:
    if offset < 0:
        raise ValueError("Offset cannot be negative.")
    if offset % 4:
        raise MemoryError(f"Unaligned {action}: offset must be multiple of 4.")
    return operator.index(offset) // 4


class DefaultIP:
    def __init__(self, description: Mapping[str, Any]) -> None:
        self.device, self._registers = description["device"], description["registers"]
        self.mmio = MMIO(description["phys_addr"], description["addr_range"], self.device)

    def read(self, offset: int = 0) -> int:
        return self.mmio.read(offset)

    def write(self, offset: int, value: int | bytes) -> None:
        self.mmio.write(offset, value)

    @property
    def register_map(self) -> Any:
        def register(spec: Mapping[str, Any]) -> property:
            offset = spec["address_offset"]
            bits = _register(
                lambda: self.read(offset), lambda v: self.write(offset, v), spec["fields"]
            )
            return property(lambda _: bits, lambda _, value: self.write(offset, int(value)))

        members = {name: register(spec) for name, spec in self._registers.items()}
        return type("RegisterMap", (), {"__slots__": (), **members})()


def _register(read: Callable[[], int], write: Callable[[int], None], fields: Any) -> Any:
    def field(bit_offset: int, bit_width: int) -> property:
        mask = 2**bit_width - 1 << bit_offset
        return property(
            lambda _: (read() & mask) >> bit_offset,
            lambda _, value: write(read() & ~mask | int(value) << bit_offset & mask),
        )

    members = {name: field(**bits) for name, bits in fields.items()}
    return type("Register", (), {"__slots__": (), "__index__": lambda _: read(), **members})()
