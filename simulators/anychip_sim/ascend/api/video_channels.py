"""What VDEC and VENC have in common: stream descriptors, callbacks, and the waits for them."""

import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, TypeVar

from anychip_sim.ascend import codes, rules
from anychip_sim.ascend.api.descriptors import define, define_fields
from anychip_sim.ascend.binding import function
from anychip_sim.ascend.codes import Refusal
from anychip_sim.ascend.core.handles import Resource
from anychip_sim.ascend.core.machine import Machine
from anychip_sim.ascend.core.streams import Stream

Callback = Callable[[int, int, Any], object]
C = TypeVar("C", bound="VideoChannel")

_BACKLOG = 16  # callbacks that can be due before a send waits (assumed)
_POLL_SECONDS = 0.002
STALL_SECONDS = 10.0


class StreamDesc(Resource):
    kind = "stream descriptor"
    data = size = format = timestamp = ret_code = eos = 0


class VideoChannelDesc(Resource):
    kind = "video channel descriptor"
    channel: "VideoChannel | None" = None
    callback: Callback | None = None
    has_had_callback = False
    thread_id = entype = 0


class VideoChannel(Stream):
    """As on a chip, it is a stream to which the descriptor's thread is subscribed."""

    kind = "video channel"
    # VDEC's end of stream goes through the thread, even when no callback is due.
    end_needs_thread: ClassVar[bool]

    def __init__(self, machine: Machine, desc: VideoChannelDesc, number: int) -> None:
        context = machine.context()
        super().__init__(context)
        if desc.channel:
            detail = f"the descriptor has the channel from {desc.channel.created}"
            raise Refusal(codes.AICPU_EXCEPTION, detail, rules.CHANNEL)
        if not desc.callback:
            detail = "the descriptor has no callback, or lost it with its last channel"
            raise Refusal(codes.INVALID_PARAM, detail, rules.SUBSCRIPTION)
        for other in open_channels(machine, VideoChannel):
            if other.subscriber == desc.thread_id and other.device != context.device:
                detail = f"its thread serves the channel on another device from {other.created}"
                raise Refusal(codes.THREAD_SUBSCRIBE, detail, rules.SUBSCRIPTION)
        self.machine = machine
        self.device: int = context.device
        self.number = number
        self.subscriber = desc.thread_id
        self._thread_is_alive = machine.native_threads.watch(desc.thread_id)
        with machine.lock:
            self._inbox = machine.inboxes[desc.thread_id]
        self._lock = threading.RLock()  # Ctrl-C can cut into a Condition's own `with`.
        self._progress = threading.Condition(self._lock)
        self._due = 0

    def open(self, desc: VideoChannelDesc) -> None:
        self.machine.handles.add(self)
        self.machine.scheduler.streams.append(self)
        desc.channel = self

    def check_context(self) -> None:
        if self.context.freed:
            detail = f"its context was destroyed by {self.context.freed}"
            raise Refusal(codes.STREAM_CONTEXT, detail, rules.TEARDOWN_ORDER)
        if self.context is not self.machine.current_context():
            self.machine.context()  # to say so, if the thread has none
            detail = f"the channel belongs to the context from {self.context.created}"
            raise Refusal(codes.STREAM_CONTEXT, detail, rules.WRONG_CONTEXT)

    def reach_device(self) -> None:
        """Every send starts here."""
        self.machine.use_device()
        self.check_context()
        if released := self.machine.faults.take_hang():
            released.wait()

    def wait_for_room(self) -> None:
        self._wait(lambda: self._due < _BACKLOG, notes_stall=False)
        self.machine.faults.check_device()

    def post(self, work: Callable[[], None]) -> None:
        """Have the thread run it, from its `process_report`."""

        def run() -> None:
            try:
                if not self.freed:
                    self._check_thread_context()
                    work()
            finally:
                with self._lock:
                    self._due -= 1
                    self._progress.notify_all()

        is_served = self._thread_is_alive()
        with self._lock:
            self._due += 1
            if is_served:
                self._inbox.put(run)

    def end_stream(self) -> None:
        """Wait until every callback has returned."""
        if self.end_needs_thread:
            self.post(lambda: None)
        self._wait(lambda: not self._due, notes_stall=True)

    def close(self) -> None:
        """Callbacks that are still due never come."""
        self.outstanding.clear()
        if self in self.machine.scheduler.streams:
            self.machine.scheduler.streams.remove(self)
        self.machine.check_release(self.machine.handles.destroy(self.handle, VideoChannel))

    def _check_thread_context(self) -> None:
        if not self.machine.current_context():
            self.machine.log.note(rules.NO_CONTEXT, "a video channel's thread has no context")

    def _wait(self, is_over: Callable[[], bool], notes_stall: bool) -> None:
        """Where a chip is sure to wait for ever, it records that and returns."""
        log = self.machine.log
        stall = time.monotonic() + STALL_SECONDS
        with self._lock:
            while not (is_over() or self.freed or self.machine.faults.device_lost):
                if cause := self._deadlock():
                    log.note(rules.VIDEO_DEADLOCK, f"{cause}, so a chip would hang here")
                    return
                if self._progress.wait(_POLL_SECONDS):
                    stall = time.monotonic() + STALL_SECONDS
                elif notes_stall and time.monotonic() > stall:
                    detail = f"no callback has returned for {STALL_SECONDS:g} s"
                    log.note(rules.VIDEO_STALL, detail + self._thread_place())
                    notes_stall = False

    def _deadlock(self) -> str | None:
        if not self._thread_is_alive():
            return "the channel's thread has ended, or never ran"
        if threading.get_ident() == self.subscriber:
            return "it is called on the thread that must run the channel's callbacks"
        return None

    def _thread_place(self) -> str:
        """The line of the program that the channel's thread is at."""
        frame = sys._current_frames().get(self.subscriber or 0)
        for place in reversed(traceback.extract_stack(frame) if frame else []):
            is_library = place.filename.startswith(sysconfig.get_path("stdlib"))
            if not is_library or "site-packages" in place.filename:
                return f", and the channel's thread is at {place.filename}:{place.lineno}"
        return ""


def open_channels(machine: Machine, kind: type[C]) -> list[C]:
    return [stream for stream in machine.scheduler.streams[:] if isinstance(stream, kind)]


def channel_of(desc: VideoChannelDesc, kind: type[C]) -> C:
    if not isinstance(desc.channel, kind):
        raise Refusal(codes.INVALID_PARAM, "the descriptor has no channel", rules.CHANNEL)
    return desc.channel


def sending_on(desc: VideoChannelDesc, kind: type[C]) -> tuple[C, Callback]:
    if desc.has_had_callback:
        return channel_of(desc, kind), callback_of(desc)
    raise RuntimeError("did not set callback, failed")


def callback_of(desc: VideoChannelDesc) -> Callback:
    if desc.callback is None:
        raise RuntimeError("did not set callback, failed")
    return desc.callback


def set_callback(kind: type[VideoChannelDesc], machine: Machine, handle: int, body: Any) -> None:
    if not callable(body):
        raise TypeError("parameter must be callable")
    desc = machine.handles.get(handle, kind)
    desc.callback = body
    desc.has_had_callback = True


def call_back(callback: Callback, first: int, second: int, user: Any) -> None:
    try:
        callback(first, second, user)
    except Exception:  # It has no caller to reach.
        sys.excepthook(*sys.exc_info())


def _get_callback(kind: type[VideoChannelDesc], machine: Machine, handle: int) -> Callback:
    return callback_of(machine.handles.get(handle, kind))


def _destroy_channel(kind: type[VideoChannelDesc], machine: Machine, handle: int) -> None:
    desc = machine.handles.get(handle, kind)
    channel = channel_of(desc, VideoChannel)
    channel.check_context()
    channel.end_stream()
    channel.close()
    desc.channel = desc.callback = None


def _destroy_desc(kind: type[VideoChannelDesc], machine: Machine, handle: int) -> None:
    desc = machine.handles.live.get(handle)
    if isinstance(desc, kind) and desc.channel:
        raise Refusal(codes.RESOURCE_NOT_CLEARED, "its channel exists", rules.TEARDOWN_ORDER)
    if handle:
        machine.handles.destroy(handle, kind)


def _destroy_config(kind: type[Resource], machine: Machine, handle: int) -> None:
    if handle:
        machine.handles.destroy(handle, kind)


def define_unit(unit: str, desc: type[VideoChannelDesc], config: type[Resource]) -> None:
    """The calls that "vdec" and "venc" both have."""
    define("channel_desc", desc, destroy=False, unit=unit)
    define("frame_config", config, destroy=False, unit=unit)
    define_fields("channel_desc", desc, {"thread_id": "K", "entype": "i"}, unit=unit)
    function(f"media.{unit}_destroy_channel_desc", "k")(partial(_destroy_desc, desc))
    function(f"media.{unit}_destroy_frame_config", "k")(partial(_destroy_config, config))
    function(f"media.{unit}_destroy_channel", "k")(partial(_destroy_channel, desc))
    function(f"media.{unit}_set_channel_desc_callback", "kO")(partial(set_callback, desc))
    function(f"media.{unit}_get_channel_desc_callback", "k", bare=0)(partial(_get_callback, desc))


@function("media.dvpp_destroy_stream_desc", "k")
def destroy_stream_desc(machine: Machine, handle: int) -> None:
    if handle:
        machine.scheduler.check_release(machine.handles.destroy(handle, StreamDesc))


define("stream_desc", StreamDesc, destroy=False)
define_fields(
    "stream_desc",
    StreamDesc,
    {"data": "k", "size": "I", "format": "i", "timestamp": "K", "ret_code": "I", "eos": "B"},
)
