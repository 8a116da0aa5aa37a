"""Simulates `triton.jit`."""

import functools
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from numpy.typing import NDArray
from triton import JITFunction
from triton.runtime.interpreter import (
    InterpretedFunction,
    InterpreterBuilder,
    InterpreterOptions,
    TensorHandle,
    interpreter_builder,
)

_one_at_a_time = threading.RLock()  # The interpreter keeps its state in globals.
# It would work out whether each sum overflows, which is slow, and then ignore the answer.
_OPTIONS = InterpreterOptions(sanitize_overflow=False)


class Interpreted:
    """Unlike TRITON_INTERPRET=1, it leaves the process's other kernels alone."""

    def __init__(self, function: Callable[..., None], **compiler_options: Any) -> None:
        self._function = InterpretedFunction(function)

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        def launch(*arguments: Any, **constants: Any) -> None:
            with (
                _one_at_a_time,
                mock.patch.object(JITFunction, "__call__", _call),
                mock.patch.object(InterpreterBuilder, "create_inline_asm", _assemble),
                mock.patch.object(interpreter_builder, "options", _OPTIONS),
            ):
                self._function[grid](*arguments, **constants)

        return launch


def _call(function: Any, *arguments: Any, **constants: Any) -> Any:
    """A kernel's call of another jitted function."""
    return _rewritten(function.fn)(*arguments, **constants)


@functools.cache
def _rewritten(function: Callable[..., Any]) -> Any:
    return InterpretedFunction(function).rewrite()


def _assemble(builder: Any, code: str, constraints: str, operands: list[Any], *_: Any) -> Any:
    """Triton's interpreter runs no PTX. These two instructions follow NVIDIA's PTX ISA manual."""
    values = [operand.data for operand in operands]
    if code == "prmt.b32 $0, $1, $2, $3;":
        results = [TensorHandle(_permute(*values), tl.uint32)]
    elif code == "mov.b32 {$0, $1}, $2;":
        halves = [(values[0] >> bits).astype(np.uint16).view(np.float16) for bits in (0, 16)]
        results = [TensorHandle(half, tl.float16) for half in halves]
    else:
        raise NotImplementedError(f"cuda-sim does not simulate {code!r}")
    return SimpleNamespace(get_result=results.__getitem__)


def _permute(low: NDArray[Any], high: NDArray[Any], selectors: NDArray[Any]) -> NDArray[Any]:
    selector = int(selectors.flat[0])
    if selector & 0x8888 or (selectors != selector).any():
        raise NotImplementedError("cuda-sim simulates prmt with one selector, which copies bytes")
    result = np.zeros(low.shape, np.uint32)
    for place in range(4):
        word, byte = divmod(selector >> 4 * place & 7, 4)
        result |= ((low, high)[word] >> 8 * byte & 255) << 8 * place
    return result
