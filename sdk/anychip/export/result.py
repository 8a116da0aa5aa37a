"""An exported model, with what its framework says that it should give."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import attrs
from numpy.typing import NDArray

from anychip._checks import first_line
from anychip.errors import ModelError

if TYPE_CHECKING:
    import onnx

Trial = tuple[Sequence[NDArray[Any]], Sequence[NDArray[Any]]]  # inputs, and their outputs


@attrs.frozen(eq=False)
class Export:
    model: "onnx.ModelProto"
    trials: Sequence[Trial] = ()
    is_quantised: bool = False


def numbered(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}_{index}" for index in range(count)]


@contextmanager
def explaining(failure: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The user's code can raise anything.
        cause = error.__cause__ or error
        raise ModelError(
            f"{failure} ({type(cause).__name__}: {first_line(cause)}). {advice}"
        ) from error
