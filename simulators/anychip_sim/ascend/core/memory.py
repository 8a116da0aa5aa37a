"""Device and host memory. Every pointer is a real address in this process."""

import ctypes
import mmap
import threading
from collections import Counter, deque
from typing import Any, Literal

import attrs
import numpy as np
from numpy.typing import NDArray

from anychip_sim.ascend import codes, rules
from anychip_sim.ascend.codes import Refusal
from anychip_sim.ascend.core import spans
from anychip_sim.ascend.core.borrowed_pointers import BorrowedPointer, BorrowedPointers
from anychip_sim.ascend.core.faults import Faults
from anychip_sim.ascend.core.handles import Resource
from anychip_sim.ascend.core.log import Log
from anychip_sim.ascend.core.spans import Bytes, Spans, round_up
from anychip_sim.reporter import SIZE

Allocator = Literal["rt.malloc", "rt.malloc_host", "media.dvpp_malloc"]

# Each block has the alignment that is promised, and no more.
_ALIGNMENTS = {"rt.malloc": 64, "rt.malloc_host": 64, "media.dvpp_malloc": 128}
_FREED_BY = {
    "rt.malloc": "rt.free",
    "rt.malloc_host": "rt.free_host",
    "media.dvpp_malloc": "media.dvpp_free",
}
_GUARD = spans.junk(128)
_HOST_BYTES = 64 << 30
_MOST_JUNK_BYTES = 1 << 30
# A freed block keeps its contents for a while, and its addresses for much longer.
_INTACT_BYTES = 64 << 20
_RESERVED_BYTES = 8 << 30
_RESERVED_BLOCKS = 8192

_msync = ctypes.CDLL(None).msync
_msync.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_MS_ASYNC = 1


class Block(Resource):
    kind = "buffer"

    def __init__(self, allocator: Allocator, size: int, device: int | None) -> None:
        self.allocator = allocator
        self.size = size
        self.device = device
        offset = _ALIGNMENTS[allocator]
        self.pages = mmap.mmap(-1, offset + size + _GUARD.size, flags=mmap.MAP_PRIVATE)
        with_guard = np.frombuffer(self.pages, np.uint8, offset=offset)
        self.data = with_guard[:size]
        self.guard = with_guard[size:]
        self.address: int = with_guard.ctypes.data
        self.end = self.address + with_guard.size
        self.decoded: tuple[int, int, int] | None = None  # a decoder's address and strides
        spans.fill_with_junk(self.data)
        self.guard[:] = _GUARD

    @property
    def leak_detail(self) -> str:
        return f"the {SIZE}-byte buffer that it made was never freed"

    def __str__(self) -> str:
        return f"the {self.size:,}-byte buffer from {self.created}"


@attrs.frozen(eq=False)
class Region:
    """What an access means to touch. `data` is the part of it that is safe to."""

    address: int
    size: int
    data: Bytes
    owner: Block | BorrowedPointer | None

    @property
    def on_device(self) -> bool:
        return isinstance(self.owner, Block) and self.owner.device is not None

    def overlaps(self, other: "Region") -> bool:
        return (
            self.address < other.address + other.size and other.address < self.address + self.size
        )

    def read(self, count: int | None = None) -> Bytes:
        """With junk for what lies past the buffer."""
        missing = (self.size if count is None else count) - self.data.size
        if missing > _MOST_JUNK_BYTES:  # as with a size that is negative, or was never set
            raise Refusal(codes.INVALID_PARAM, f"{missing:,} of the bytes lie past the buffer")
        return (
            np.concatenate([self.data, spans.junk(missing)]) if missing > 0 else self.data[:count]
        )

    @property
    def ends_in_junk(self) -> bool:
        """The program has not filled all of it."""
        offset = self.address - self.owner.address if self.owner else 0
        return self.data.size < self.size or spans.ends_in_junk(self.data, offset)

    def write(self, array: NDArray[Any]) -> None:
        source = np.ascontiguousarray(array).reshape(-1).view(np.uint8)[: self.data.size]
        self.data[: source.size] = source
        self.touch()

    def touch(self) -> None:
        """It has been written, so it no longer holds a decoder's image."""
        if isinstance(self.owner, Block):
            self.owner.decoded = None


class Memory:
    def __init__(self, log: Log, faults: Faults, capacity: int) -> None:
        self._log = log
        self._faults = faults
        self._lock = threading.RLock()
        self._intact: deque[Block] = deque()
        self._reserved: deque[Block] = deque()
        self._intact_bytes = self._reserved_bytes = 0
        self.capacity = capacity  # of each device
        self.used: Counter[int] = Counter()  # by device
        self.blocks: Spans[Block] = Spans()
        self.borrowed_pointers = BorrowedPointers()

    def charge(self, device: int, size: int, code: int = codes.MEMORY_ALLOCATION) -> None:
        """A negative size gives memory back."""
        with self._lock:
            free = 0 if self._faults.out_of_memory else self.capacity - self.used[device]
            if size > free:
                detail = f"out of device memory: {size:,} bytes are wanted, and {free:,} are free"
                raise Refusal(code, detail)
            self.used[device] += size

    def allocate(self, allocator: Allocator, size: int, device: int | None) -> int:
        if not size:
            raise Refusal(codes.INVALID_PARAM, "the size is 0", rules.BAD_ARGUMENT)
        if device is not None:
            self.charge(device, _real_size(size))
        elif size > _HOST_BYTES:
            raise Refusal(codes.MEMORY_ALLOCATION, f"out of host memory for {size:,} bytes")
        block = Block(allocator, size, device)
        block.record_creation(self._log)
        self.blocks.add(block)
        return block.address

    def free(self, allocator: Allocator, address: int) -> Block | None:
        """The block, if this call is the one that freed it."""
        if not address:
            raise Refusal(codes.INVALID_PARAM, "the pointer is null", rules.BAD_ARGUMENT)
        block = self.blocks.find(address)
        if not block or block.address != address:
            place = f"inside {block}" if block else "not one that acl allocated"
            self._log.note(rules.WRONG_ALLOCATOR, f"the pointer is {place}")
            return None
        if block.freed:
            self._log.note(rules.DOUBLE_FREE, f"{block} was freed by {block.freed}")
            return None
        if block.allocator != allocator:
            self._log.note(
                rules.WRONG_ALLOCATOR, f"{block} is for acl.{_FREED_BY[block.allocator]}"
            )
        if block.guard.tobytes() != _GUARD.tobytes():
            self._log.note(rules.OVERRUN, f"something wrote past the end of {block}")
        block.record_release(self._log)
        if block.device is not None:
            self.charge(block.device, -_real_size(block.size))
        self._retire(block)
        return block

    def region(self, address: int, size: int) -> Region:
        if not address:
            raise Refusal(codes.INVALID_PARAM, "a pointer is null", rules.BAD_ARGUMENT)
        owner = self.blocks.find(address) or self.borrowed_pointers.find(address)
        if not owner:
            if _is_mapped(address, size):
                return Region(address, size, spans.view(address, size), None)
            self._log.note(rules.WILD_POINTER, f"there are no {size:,} bytes at {address:#x}")
            return Region(address, size, spans.junk(0), None)
        offset = address - owner.address
        if offset + size > owner.size:
            self._log.note(rules.OVERRUN, f"{size:,} bytes at offset {offset:,} overrun {owner}")
        if isinstance(owner, Block):
            if owner.freed:
                self._log.note(rules.USE_AFTER_FREE, f"{owner} was freed by {owner.freed}")
            return Region(address, size, owner.data[offset : offset + size], owner)
        self.check_borrowed(owner)
        return Region(address, size, spans.view(address, min(size, owner.size - offset)), owner)

    def check_borrowed(self, owner: Block | BorrowedPointer | None) -> None:
        if isinstance(owner, BorrowedPointer) and owner.dropped:
            self._log.note(rules.DANGLING_POINTER, f"nothing refers to {owner} any more")

    def forget_freed(self) -> None:
        """Give the host its memory back, once no stale pointer can be left."""
        with self._lock:
            for block in (*self._intact, *self._reserved):
                self.blocks.remove(block)
            self._intact = deque()
            self._reserved = deque()
            self._intact_bytes = self._reserved_bytes = 0

    def _retire(self, block: Block) -> None:
        with self._lock:
            self._intact.append(block)
            self._intact_bytes += round_up(block.size, mmap.PAGESIZE)
            while self._intact_bytes > _INTACT_BYTES and len(self._intact) > 1:
                old = self._intact.popleft()
                old.pages.madvise(mmap.MADV_DONTNEED)
                self._reserved.append(old)
                self._intact_bytes -= round_up(old.size, mmap.PAGESIZE)
                self._reserved_bytes += old.size
            while self._reserved_bytes > _RESERVED_BYTES or len(self._reserved) > _RESERVED_BLOCKS:
                old = self._reserved.popleft()
                self.blocks.remove(old)
                self._reserved_bytes -= old.size


def _real_size(size: int) -> int:
    return round_up(size, 32) + 32


def _is_mapped(address: int, size: int) -> bool:
    offset = address % mmap.PAGESIZE
    return size < _HOST_BYTES and _msync(address - offset, offset + size, _MS_ASYNC) == 0
