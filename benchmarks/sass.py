"""Counts the instructions that a warp issues, from a compiled CUDA kernel and its loops' trips."""

import itertools
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import attrs
import networkx  # type: ignore[import-untyped]  # It comes with torch.
import triton

_INSTRUCTION = re.compile(r"\s+/\*\w+\*/\s+(@\S+ )?([\w.]+)([^;]*);")
_SOURCE = re.compile(r'\s*//## File "(.*?)", line (\d+)')
_LABEL = re.compile(r"\.L_x_\d+")


@attrs.frozen
class Instruction:
    opcode: str
    is_conditional: bool
    target: str | None  # of a branch
    file: str
    line: int


def _run(tool: str, cubin: bytes, *options: str) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        command = [getattr(triton.knobs.nvidia, tool).path, *options, file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def resources(cubin: bytes) -> dict[str, int]:
    """What cuobjdump reports, such as REG, and STACK for the bytes that spill."""
    found = re.findall(r"([A-Z]+):(\d+)", _run("cuobjdump", cubin, "-res-usage"))
    return {name: int(amount) for name, amount in found}


class Listing:
    """A kernel's basic blocks and its loops."""

    def __init__(self, cubin: bytes) -> None:
        self.blocks: list[list[Instruction]] = [[]]
        labels, file, line = {}, "", 0
        for text in _run("nvdisasm", cubin, "-c", "-g").splitlines():
            if label := _LABEL.match(text):
                labels[label[0]] = len(self.blocks)
                self.blocks.append([])
            elif source := _SOURCE.match(text):
                file, line = source[1], int(source[2])
            elif found := _INSTRUCTION.match(text):
                guard, opcode, operands = found.groups()
                if opcode.startswith(("BRX", "JMP", "JMX", "CALL")):
                    raise ValueError(f"Cannot follow {opcode}.")
                target = _LABEL.findall(operands)[0] if opcode.startswith("BRA") else None
                is_conditional = bool(guard or (target and "," in operands))
                self.blocks[-1].append(Instruction(opcode, is_conditional, target, file, line))
                if target or opcode == "EXIT":
                    self.blocks.append([])

        graph = networkx.DiGraph()
        for index, block in enumerate(self.blocks):
            last = block[-1] if block else None
            if last and last.target:
                graph.add_edge(index, labels[last.target])
            if not last or last.is_conditional or not (last.target or last.opcode == "EXIT"):
                graph.add_edge(index, index + 1)
        graph = graph.subgraph({0, *networkx.descendants(graph, 0)}).copy()
        back = [
            (end, head) for end, head in graph.edges if head <= end and _heads(graph, head, end)
        ]
        graph.remove_edges_from(back)
        self._graph = graph
        self._order = list(networkx.topological_sort(graph))
        bodies: dict[int, set[int]] = {}
        for end, head in back:
            inside = networkx.descendants(graph, head) & networkx.ancestors(graph, end)
            bodies.setdefault(head, set()).update({head, end, *inside})
        self.depths = Counter(itertools.chain.from_iterable(bodies.values()))
        self.loops = sorted(self.depths[head] for head in bodies)  # the depth of each

    def longest(self, depth: int, avoids: Callable[[int], bool]) -> Counter[str]:
        """The opcodes at one depth of loops, on the longest path that enters no avoided block.

        Depth 0 is outside every loop. The path runs through the whole kernel, once round each loop.
        """
        paths: dict[int, Counter[str]] = {}
        for index in self._order:
            before = [paths[other] for other in self._graph.predecessors(index) if other in paths]
            if (index and not before) or avoids(index):
                continue
            paths[index] = Counter(max(before, key=Counter.total, default={}))
            if self.depths[index] == depth:
                paths[index].update(instruction.opcode for instruction in self.blocks[index])
        ends = [paths[index] for index in paths if not self._graph.out_degree(index)]
        return max(ends, key=Counter.total)


def _heads(graph: networkx.DiGraph, head: int, end: int) -> bool:
    """Whether every path from the start to `end` passes `head`."""
    others = graph.subgraph(set(graph) - {head})
    return head in (0, end) or not networkx.has_path(others, 0, end)
