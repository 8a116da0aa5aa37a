"""Sends each step to the chip or, where the chip cannot do it, to the host."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from anychip._checks import choice
from anychip.encoded import Encoded
from anychip.errors import FallbackError
from anychip.hal import Driver, Executable, Job, Operation, Resampling, Surface, Tensor, Unsupported
from anychip.lifetime import Lifetime
from anychip.pixels import Pixels
from anychip.recipe import Preprocess
from anychip.registry import find_backend
from anychip.spec import DeviceSpec
from anychip.stats import Stats

T = TypeVar("T")


class Runtime:
    """What a device and all that it made share. Call its methods inside `with lifetime`."""

    def __init__(self, spec: DeviceSpec) -> None:
        self.spec = spec
        self.backend = find_backend(spec)
        self._fallback = choice("fallback", spec.options.get("fallback", "host"), ("host", "error"))
        self.lifetime = Lifetime(str(spec))
        self._lock = threading.Lock()
        self._operations: defaultdict[str, int] = defaultdict(int)
        self._fallbacks: Counter[str] = Counter()
        self.driver: Driver[Any] = self.backend.open()
        self._open_drivers = [self.driver]

    def close(self) -> None:
        self.lifetime.end()
        with self._lock:
            drivers, self._open_drivers = self._open_drivers, []
        for driver in reversed(drivers):
            driver.close()

    def stats(self) -> Stats:
        with self._lock:
            return Stats(
                Counter(self._operations), self._fallbacks.copy(), self.lifetime.live_objects
            )

    def count(self, operation: str, times: int = 1) -> None:
        with self._lock:
            self._operations[operation] += times

    def perform(
        self,
        operation: Operation,
        step: Callable[..., T],
        surfaces: Sequence[Surface] = (),
        **needs: Any,
    ) -> T:
        """Call `step(driver, *surfaces)`. `needs` are the arguments of Capabilities.require."""
        self.count(operation)
        try:
            self.driver.capabilities.require(operation, **needs)
            return step(self.driver, *map(self._on_chip, surfaces))
        except Unsupported as limit:
            host = self._fall_back(operation, limit)
        return step(host, *map(self.on_host, surfaces))

    def preprocess(
        self, jobs: Sequence[Job[Any]], recipe: Preprocess, model: Executable | None = None
    ) -> Tensor:
        self.count("preprocess", len(jobs))
        resamples = any(job.placement.resamples for job in jobs)
        try:
            self.driver.capabilities.require(
                "preprocess",
                resampling=Resampling(recipe.filter, recipe.antialias) if resamples else None,
                sizes=[recipe.size, *(job.placement.source for job in jobs)],
            )
            jobs = [self._decodable(job) for job in jobs]
            if model:
                return self.driver.prepare(jobs, recipe, model)
            return self.driver.preprocess(jobs, recipe)
        except Unsupported as limit:
            host = self._fall_back("preprocess", limit, len(jobs))
        fetched = [
            job
            if isinstance(job.picture, Encoded)
            else Job(self.on_host(job.picture), job.placement)
            for job in jobs
        ]
        return host.preprocess(fetched, recipe)

    def settle(self, surface: Surface, share: bool = True) -> Surface:
        """The picture on the chip or, if the chip cannot hold it, on the host."""
        try:
            return self._on_chip(surface, share)
        except Unsupported:
            return self.host().upload(self.on_host(surface), share)

    def on_host(self, surface: Surface) -> Pixels:
        return surface if isinstance(surface, Pixels) else self.driver.download(surface)

    def host(self) -> Driver[Pixels]:
        """The cpu backend's driver, opened on first use."""
        with self._lock:
            if len(self._open_drivers) == 1 and self.spec.name != "cpu":
                self._open_drivers.append(find_backend(DeviceSpec("cpu")).open())
            return self._open_drivers[-1]

    def _on_chip(self, surface: Surface, share: bool = True) -> Surface:
        if not isinstance(surface, Pixels):
            return surface
        self.driver.capabilities.require(format=surface.format, sizes=[surface.size])
        uploaded: Surface = self.driver.upload(surface, share)
        return uploaded

    def _decodable(self, job: Job[Any]) -> Job[Any]:
        """One file that the chip cannot decode does not send its whole batch to the host."""
        if isinstance(job.picture, Encoded):
            try:
                self.driver.capabilities.require("decode", codec=job.picture.codec)
            except Unsupported as limit:
                return Job(self._fall_back("decode", limit).decode(job.picture), job.placement)
        return job

    def _fall_back(self, operation: str, limit: Unsupported, times: int = 1) -> Driver[Pixels]:
        if self._fallback == "error":
            raise FallbackError(
                f"{self.spec} cannot do this {operation}: {limit}. "
                "Open it without fallback=error to do such steps on the host."
            ) from None
        with self._lock:
            self._fallbacks[f"{operation}: {limit}"] += times
        return self.host()
