"""The client's half of calls over SSH, for `anychip serve` and for a board's runner."""

import contextlib
import functools
import itertools
import math
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

import attrs

from anychip import errors
from anychip._ssh import wire
from anychip._ssh.address import Address
from anychip._ssh.channel import Channel
from anychip._ssh.connection import Connection
from anychip._ssh.releases import Releases
from anychip._support import trace
from anychip._support.trace_event import Event
from anychip.errors import DeviceError

_SILENCE_SECONDS = 45


class RpcClient(ABC):
    """Starts a server on a host, and calls it on its standard input and output.

    A subclass says how the server starts. Threads may share a client, and it is a context manager.

    Args:
        address: The host.
        **arguments: Those of the first request, `describe`, whose result is kept in `facts`.

    Raises:
        DeviceError: The host cannot be reached, or the server does not start.
    """

    def __init__(self, address: Address, **arguments: Any) -> None:
        self.address = address
        """The host."""
        self.fallbacks: Counter[str] = Counter()
        """How often the host has fallen back to its CPU so far, by reason."""
        self._model_ids = itertools.count()
        self._dropped: list[int] = []
        self._loading = threading.Lock()  # The next install may prune this one's folder.
        with contextlib.ExitStack() as stack:
            self._connection = stack.enter_context(Connection(address))
            self._channel = self.start_server(self._connection)
            stack.callback(self._channel.close)
            self.facts: Mapping[str, Any] = self._greet(arguments)
            """What the server says of itself."""
            self._resources = stack.pop_all()

    @abstractmethod
    def start_server(self, connection: Connection) -> Channel:
        """Start the program that answers the requests."""

    def startup_error(self, last_error: str) -> DeviceError | None:
        """The error to raise if the server ends before its first answer, or None for the usual."""
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        """End the server and the connection. Safe to call more than once."""
        self._resources.close()

    @property
    def is_in_step(self) -> bool:
        """Whether every call so far has had its answer. Otherwise no more can be made."""
        return self._channel.is_in_step

    @functools.cached_property
    def releases(self) -> Releases:
        """The folders that anychip keeps on the host."""
        return Releases(self._connection)

    def call(self, request: str, /, time_limit: float = math.inf, **arguments: Any) -> Any:
        """Make one request, and return its result.

        Args:
            request: The name of the server's method.
            time_limit: The most seconds to wait. By default the call lasts as long as the server's
                heartbeat does, since a compiler may take hours.
            **arguments: JSON values, among which may be bytes and arrays.

        Raises:
            DeviceError: The host is lost, is frozen, or has passed the time limit.
            Error: The request failed on the host. The error keeps its class.
        """
        with self._channel.exchange():
            dropped = [self._dropped.pop() for _ in range(len(self._dropped))]
            message = {
                "request": request,
                "arguments": arguments,
                "dropped": dropped,
                "traced": trace.is_tracing(),
            }
            data = wire.encode(message)
            start = time.perf_counter()
            self._channel.write(data, _SILENCE_SECONDS)
            answer = self._receive(time_limit)
            self.fallbacks = Counter(answer.get("fallbacks", ()))
        _replay_trace(answer, start, time.perf_counter())
        if "error" in answer:
            raise errors.from_dict(answer, f"On {self.address}: ")
        return answer["result"]

    def load_model(self, files: Mapping[str, bytes], **arguments: Any) -> tuple[int, str, Any]:
        """Copy a model's files to the host, and make the request `load` with their folder.

        Returns:
            The model's id for later requests, its folder on the host, and the request's result.
        """
        with self._loading:
            folder = self.releases.install(files)
            model_id = next(self._model_ids)
            return model_id, folder, self.call("load", model=model_id, folder=folder, **arguments)

    def drop_model(self, model_id: int) -> None:
        """Have the next request free a model. It never blocks, so a finaliser may call it."""
        self._dropped.append(model_id)

    def _greet(self, arguments: Mapping[str, Any]) -> Any:
        try:
            with self._channel.exchange():
                self._channel.skip_past(wire.GREETING)
            return self.call("describe", **arguments)
        except DeviceError as error:
            if self.is_in_step or isinstance(error.__cause__, TimeoutError):
                raise  # The server is still running.
            if explained := self.startup_error(self._channel.last_error):
                raise explained from error
            raise

    def _receive(self, time_limit: float) -> dict[str, Any]:
        deadline = time.monotonic() + time_limit

        def read(size: int) -> bytearray:
            return bytearray(self._channel.read(size, _SILENCE_SECONDS))

        def check_deadline() -> None:
            if time.monotonic() > deadline:
                raise DeviceError(
                    f"{self.address} is still working on one call after {time_limit:.0f} s. Check "
                    "what else runs there, or raise timeout."
                )

        return wire.decode(read, check_deadline)


def _replay_trace(answer: Mapping[str, Any], start: float, end: float) -> None:
    """The clocks are unrelated, so the host's time is laid at the end, after the network's."""
    host_start = max(start, end - answer["seconds"])
    trace.emit(Event("copy", "network", start, host_start - start))
    for fields in answer["events"]:
        event = Event(**fields)
        trace.emit(attrs.evolve(event, start=host_start + event.start))
