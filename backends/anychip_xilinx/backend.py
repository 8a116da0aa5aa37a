"""The xilinx backend's options, target and compiler, and how it reaches a board."""

import importlib
import json
import os
from collections.abc import Mapping
from typing import Any, ClassVar

import attrs

from anychip import ArgumentError, BundleError, DeviceError, UnavailableError
from anychip.hal import (
    HOST_OPTIONS,
    Address,
    Artifact,
    Backend,
    Bundle,
    Deployment,
    DeviceSpec,
    Graph,
    Imported,
    Preprocess,
    QuantizationScheme,
    Target,
    flag,
    progress,
)
from anychip_xilinx.board import BoardError
from anychip_xilinx.board.fpga_lock import FpgaLock
from anychip_xilinx.board.identity import board_name
from anychip_xilinx.board.model import BOARD_LOCK, DEFAULT_TIMEOUT, DESIGN_FILE
from anychip_xilinx.boards import Board, board_named, find_board
from anychip_xilinx.compiler.importer import import_package
from anychip_xilinx.compiler.options import DEFAULTS, settle
from anychip_xilinx.driver import BoardDriver, classifier_files, runnable_files
from anychip_xilinx.finn import locate
from anychip_xilinx.local import LocalDriver
from anychip_xilinx.remote import BoardClient, RemoteDriver, runner_files
from anychip_xilinx.reports import critical_notes


class XilinxBackend(Backend):
    """A subclass may hand the driver another `pynq` module, whose FPGA has its own lock."""

    device_options = HOST_OPTIONS | {"allow_unsound", "board", "timeout"}
    compile_options: ClassVar[Mapping[str, Any]] = DEFAULTS
    cache_ignored_options = frozenset({"timeout"})
    packages = ("pynq", "asyncssh", "brevitas")
    takes_qonnx = True
    quantization_scheme = QuantizationScheme(
        bits=tuple(range(2, 9)),
        activations="unsigned-if-positive",
        placement="after-activations",
        weight_limit=127,
        bias="float",
        allows_float_layers=False,
    )
    quantised_only = True
    imports_packages = True
    package_hint = "For a package from FINN, compile with --backend xilinx,board=NAME."

    def __init__(self, spec: DeviceSpec) -> None:
        super().__init__(spec)
        if spec.index:
            raise ArgumentError(f"There is no {spec}: a board has one FPGA. Name another by host.")
        self._named = board_named(spec.options["board"]) if "board" in spec.options else None
        self._address = Address.of(spec.options)
        self.timeout = spec.seconds("timeout", DEFAULT_TIMEOUT)
        self._allow_unsound = flag("allow_unsound", spec.options.get("allow_unsound", False))
        self._target: Target | None = None

    def pynq(self) -> Any:
        try:
            return importlib.import_module("pynq")
        except MemoryError:
            raise
        except Exception as error:  # Off a board it can fail in any way.
            raise UnavailableError(
                f"This machine is no PYNQ board ({error}). Name one with xilinx,host=USER@NAME, "
                "compile for one with xilinx,board=NAME, or use xilinx-sim."
            ) from error

    def fpga_lock(self) -> FpgaLock:
        return BOARD_LOCK

    def title(self) -> str:
        return self._board().name

    def on_close(self) -> None:
        """Called once a driver on this machine has freed everything."""

    def target(self) -> Target:
        if self._target is None:
            if self._address:
                with BoardClient(self._address) as client:
                    self._target = self._target_of(
                        client.facts["board"], client.facts["simulators"]
                    )
            else:
                self._target = self._local_target(self._named.name if self._named else None)
        return self._target

    def toolchain(self) -> Mapping[str, str]:
        versions = dict(locate.versions())
        if self.target().simulated:
            versions.pop("vivado", None)
        return versions

    def settle_options(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return settle(options)

    def compile(
        self, graph: Graph, recipe: Preprocess | None, options: Mapping[str, Any]
    ) -> Artifact:
        from anychip_xilinx.compiler.build import compile_graph

        return compile_graph(graph, recipe, options, self._board(), not self.target().simulated)

    def import_package(self, files: Mapping[str, bytes], name: str) -> Imported | None:
        return import_package(files, name, self.target)

    def open(self) -> BoardDriver:
        if not self._address:
            self._target = self._local_target(None)
            return LocalDriver(
                self.pynq(),
                self.title(),
                self.timeout,
                self.fpga_lock(),
                self.on_close,
                self._allow_unsound,
            )
        client = BoardClient(self._address)
        try:
            self._target = self._target_of(client.facts["board"], client.facts["simulators"])
        except BaseException:
            client.close()
            raise
        return RemoteDriver(client, self.title(), self.timeout, self._allow_unsound)

    def deploy(self, bundle: Bundle, name: str) -> Deployment:
        assert self._address
        doubts = critical_notes.check(bundle, self._allow_unsound)
        files = runnable_files(bundle) | classifier_files(bundle)
        wanted = board_named(bundle.target.options.get("board", ""))
        with BoardClient(self._address) as client:
            reported_name = client.facts["board"]
            board = wanted if wanted.answers_to(reported_name) else find_board(reported_name)
            actual = _target(board.name if board else reported_name, client.facts["simulators"])
            if not board and actual.simulated == bundle.target.simulated:
                actual = bundle.target  # An image that does not name its board gets the benefit.
            if actual != bundle.target:
                spec = attrs.evolve(self.spec, options={"host": str(self._address)})
                raise BundleError(
                    f"{bundle.name} was compiled for {bundle.target}, and {self._address} is "
                    f"{actual}. Compile it for that board: anychip compile MODEL --backend {spec}"
                )
            folder = client.releases.install(files | runner_files())
            progress.info("Checking the copy")
            client.call("check", folder=folder)
            link = client.releases.switch(name, folder)
        design = json.loads(files[DESIGN_FILE])
        stages = design["before"] + design["after"]
        needs = [layer for stage in stages for layer in stage.get("needs", ())]
        notes = []
        if needs:
            notes.append(f"The runner also needs ONNX Runtime there, for {', '.join(needs)}.")
        if bundle.task and bundle.task.format != "classify":
            notes.append(
                f"The runner gives arrays for the task {bundle.task.format}. For results, use the "
                "board through anychip, as xilinx,host=USER@NAME."
            )
        return Deployment(link, notes + doubts)

    def _board(self) -> Board:
        return board_named(self.target().options["board"])

    def _local_target(self, name: str | None) -> Target:
        try:
            name = name or board_name(self.pynq())
        except BoardError as error:
            raise UnavailableError(str(error)) from error
        return self._target_of(name, os.environ.get("ANYCHIP_STAND_IN", ""))

    def _target_of(self, reported_name: str, simulators: str) -> Target:
        """From the name that the board gives itself."""
        reported_board = find_board(reported_name)
        if self._named and reported_board and not self._named.answers_to(reported_name):
            raise DeviceError(
                f"The board is a {reported_name}, not a {self._named.name}. Correct board=."
            )
        board = self._named or reported_board
        if not board:
            raise DeviceError(
                f"The board calls itself {reported_name!r}. Say which it is with board=NAME."
            )
        return _target(board.name, simulators)


def _target(board: str, simulators: str) -> Target:
    return Target("xilinx", {"board": board}, simulated="xilinx" in simulators.split(","))
