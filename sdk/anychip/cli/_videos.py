"""How `anychip run` goes through its videos and cameras."""

import os
import re
import time
import urllib.parse
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Self

import attrs
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    Task,
    TaskID,
    TimeRemainingColumn,
)
from rich.table import Column
from rich.text import Text

from anychip._support.command_line import note, printable
from anychip.cli import _drawings, _results
from anychip.cli._signals import uninterrupted
from anychip.errors import DeviceError, Error
from anychip.evaluation import video_inputs
from anychip.runtime.device import Device
from anychip.runtime.result import Result
from anychip.runtime.video import Frame, Video
from anychip.runtime.video_writer import VideoWriter
from anychip.video.sources import without_password

PASSWORD_VARIABLE = "ANYCHIP_VIDEO_PASSWORD"
_USER_ALONE = re.compile(r"(\w+://[^:/?#]+)(@[^@/?#]*(?:[/?#].*)?)", re.DOTALL)
_FILES_AT_ONCE = 8
_USUAL_FPS = 25
_BAR_WIDTH = 20
_RATE_FRAMES = 30  # the last ones, of which the rate is shown
_SILENT_SECONDS = 3  # after which a source is shown as silent


class Source:
    """A video that the stream's thread opens, so that a camera that is off holds up no other."""

    def __init__(
        self, opener: Callable[[str | int], Video], argument: str, drawing: str | None
    ) -> None:
        self.name = without_password(argument) if video_inputs.is_url(argument) else argument
        self.live = video_inputs.is_remote_or_camera(argument)
        self.drawing = drawing
        self.video: Video | None = None
        self.fps: float = _USUAL_FPS
        self.total: int | None = None  # its frames, once it has ended
        self._opener = opener
        self._argument = argument
        self._error: Error | None = None
        self._count = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Frame:
        try:
            if self._error:
                raise self._error
            assert self.video, "the stream waits until it is ready"
            frame = next(self.video)
        except (StopIteration, Error):
            self.total = self._count
            raise
        self._count += 1
        return frame

    def close(self) -> None:
        if self.video:
            self.video.close()

    def _is_ready(self) -> bool:
        return self.video._is_ready() if self.video else bool(self._error)

    def _wait_a_little(self) -> None:
        if self.video:
            self.video._wait_a_little()
            return
        try:
            video = self._opener(_address(self._argument))
            if self.drawing:  # A camera's rate takes a few frames to measure.
                self.fps = video.fps or _USUAL_FPS
            self.video = video
        except Error as error:
            self._error = error


@attrs.define
class _Tally:
    """What has come of one source so far."""

    source: Source
    bar: TaskID
    frames: int = 0
    reconnections: int = 0  # that have been told of
    started: float = attrs.Factory(time.monotonic)
    times: deque[float] = attrs.Factory(lambda: deque(maxlen=_RATE_FRAMES))
    writer: VideoWriter | None = None
    is_finished: bool = False

    def status(self) -> str:
        times = self.times.copy()
        silence = time.monotonic() - (times[-1] if times else self.started)
        if silence > _SILENT_SECONDS:
            return ", ".join([f"no frame for {silence:.0f} s", *self._losses()])
        seconds = times[-1] - times[0] if times else 0
        rate = [f"{(len(times) - 1) / seconds:.1f} fps"] if seconds else []
        return ", ".join([*rate, *self._losses()])

    def summary(self) -> str:
        seconds = self.times[-1] - self.started
        parts = [f"{_counted(self.frames, 'frame')} in {seconds:.1f} s", *self._losses()]
        if self.writer and self.source.drawing:
            parts.append(f"drawn in {self.source.drawing}")
        return f"{self.source.name}: {', '.join(parts)}"

    def _losses(self) -> list[str]:
        video = self.source.video
        if not video:
            return []
        parts = [f"{video.skipped:,} damaged"] if video.skipped else []
        if video.live:
            parts.append(f"{video.dropped:,} dropped")
        if video.reconnections:
            parts.append(_counted(video.reconnections, "reconnection"))
        return parts


class _NameColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(task.description, no_wrap=True, overflow="ellipsis")


class _StatusColumn(ProgressColumn):
    """It is drawn on the bar's own thread, and so shows a camera that has gone silent."""

    def render(self, task: Task) -> Text:
        tally = task.fields.get("tally")
        return Text(tally.status() if tally else "")


def _columns() -> tuple[ProgressColumn, ...]:
    """On a narrow terminal the name and the bar give way, and the figures stay whole."""
    return (
        _NameColumn(),
        BarColumn(_BAR_WIDTH),
        MofNCompleteColumn(table_column=Column(no_wrap=True)),
        TimeRemainingColumn(table_column=Column(no_wrap=True)),
        _StatusColumn(Column(no_wrap=True)),
    )


class Player:
    """Streams sources through the model, draws them and shows their progress."""

    def __init__(
        self,
        device: Device,
        reporter: _results.Reporter,
        batch_size: int | None,
        progress: Progress,
    ) -> None:
        self._device = device
        self._reporter = reporter
        self._batch_size = batch_size
        self._progress = progress
        progress.columns = _columns()

    def records(self, sources: Sequence[Source]) -> Generator[_results.Record, None, None]:
        """A few files at a time. What may never end runs with the last of them."""
        files = [source for source in sources if not source.live]
        starts = range(0, len(files) or 1, _FILES_AT_ONCE)
        groups = [files[start : start + _FILES_AT_ONCE] for start in starts]
        groups[-1] += [source for source in sources if source.live]
        for group in groups:
            yield from self._play(group)

    def _play(self, sources: Sequence[Source]) -> Iterator[_results.Record]:
        model, limits = self._reporter.model, self._reporter.limits
        stream = model.stream(*sources, on_error="yield", batch_size=self._batch_size, **limits)
        tallies = list(map(self._start, sources))
        with ExitStack() as stack:
            for tally in tallies:
                stack.callback(self._finish, tally)
            for result in stack.enter_context(closing(stream)):
                assert result.source_index is not None
                yield from self._records_of(result, tallies[result.source_index])
                for tally in tallies:
                    if tally.frames == tally.source.total:
                        yield from self._finish_or_fail(tally)
            for tally in tallies:
                yield from self._finish_or_fail(tally)

    def _start(self, source: Source) -> _Tally:
        tally = _Tally(source, self._progress.add_task(printable(source.name), total=None))
        self._progress.update(tally.bar, tally=tally)
        return tally

    def _records_of(self, result: Result, tally: _Tally) -> Iterator[_results.Record]:
        source, frame = tally.source, result.source
        if frame is None:
            assert result.error
            yield _results.failure(source.name, result.error)
            return
        self._count(frame, tally)
        place = {"source": source.name, "frame": frame.index, "time": frame.time}
        record = place | self._reporter.record(source.name, result.outputs, result)
        if not source.drawing or result.error:
            yield record
            return
        try:
            self._draw(result, tally, source.drawing)
        except DeviceError:
            raise
        except Error as error:
            source.drawing = None  # Every later frame would fail in the same way.
            yield record
            yield _results.failure(source.name, error)
        else:
            yield record | {"drawing": source.drawing}

    def _count(self, frame: Frame, tally: _Tally) -> None:
        tally.times.append(time.monotonic())
        tally.frames += 1
        total, is_first = frame.video.frame_count, tally.frames == 1
        self._progress.update(tally.bar, total=total, completed=tally.frames, refresh=is_first)
        if frame.video.reconnections > tally.reconnections:
            tally.reconnections = frame.video.reconnections
            note(f"{tally.source.name} was lost, and is connected again.")

    def _draw(self, result: Result, tally: _Tally, target: str) -> None:
        drawing = result.draw()
        with uninterrupted():
            if not tally.writer:
                tally.writer = _drawings.start_video(self._device, target, tally.source.fps)
            tally.writer.write(drawing, result.source.time)

    def _finish_or_fail(self, tally: _Tally) -> Iterator[_results.Record]:
        try:
            self._finish(tally)
        except DeviceError:
            raise
        except Error as error:
            yield _results.failure(tally.source.name, error)

    def _finish(self, tally: _Tally) -> None:
        if tally.is_finished:
            return
        with uninterrupted():
            tally.is_finished = True
            self._progress.remove_task(tally.bar)
            tally.source.close()
            if tally.writer:
                tally.writer.close()
            if tally.frames:
                note(tally.summary())


def _address(argument: str) -> str | int:
    """What `Device.video` takes. A URL with a user and no password gets the environment's."""
    if (index := video_inputs.camera_index(argument)) is not None:
        return index
    password, match = os.environ.get(PASSWORD_VARIABLE), _USER_ALONE.fullmatch(argument)
    if not (password and match):
        return argument
    return f"{match[1]}:{urllib.parse.quote(os.fsencode(password), safe='')}{match[2]}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
