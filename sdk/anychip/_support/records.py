"""Typed values from stored JSON. cattrs reads them, and is told to coerce nothing."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import attrs

from anychip._support.checks import brief

if TYPE_CHECKING:  # Work on images needs none of it, and a stock GPU image lacks it.
    import cattrs

T = TypeVar("T")
_PRIMITIVES = {bool: (bool,), int: (int,), float: (int, float), str: (str,), bytes: (bytes,)}


def structure(data: object, kind: type[T], converter: cattrs.Converter | None = None) -> T:
    """Read JSON values as an attrs class, a TypedDict or a typed container.

    Keys that `kind` does not have are ignored.

    Raises:
        ValueError: `data` has another form. The message says where.

    >>> hal.structure({"sizes": [1, 2]}, dict[str, tuple[int, ...]])
    {'sizes': (1, 2)}
    """
    import cattrs
    from cattrs.errors import CattrsError

    try:
        return (converter or _shared_converter()).structure(data, kind)
    except CattrsError as errors:
        cause: BaseException = errors
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if not _is_the_datas_fault(cause):
            raise cause from None
        raise ValueError(cattrs.transform_error(errors, format_exception=_describe)[0]) from errors


def strict_converter() -> cattrs.Converter:
    """A new converter, for a format that needs hooks of its own."""
    import cattrs
    from cattrs import cols
    from cattrs.strategies import configure_union_passthrough

    converter = cattrs.Converter()
    for primitive in _PRIMITIVES:
        converter.register_structure_hook(primitive, _primitive)
    configure_union_passthrough(bool | int | float | str | None, converter)

    def require(form: type, applies: Callable[[Any], bool], factory: Callable[[Any], Any]) -> None:
        """cattrs would take text for a list, and fail in any way on a list for a mapping."""
        converter.register_structure_hook_factory(
            applies, lambda kind: functools.partial(_container, form, factory(kind))
        )

    require(list, _is_tuple, converter.gen_structure_hetero_tuple)
    require(list, cols.is_sequence, lambda k: cols.homogenous_tuple_structure_factory(k, converter))
    require(list, cols.is_mutable_sequence, lambda k: cols.list_structure_factory(k, converter))
    # Not `gen_structure_mapping`, which registers its bare hook in the place of ours.
    require(dict, cols.is_mapping, lambda k: cols.mapping_structure_factory(k, converter))
    require(dict, typing.is_typeddict, converter.gen_structure_typeddict)
    require(dict, attrs.has, converter.gen_structure_attrs_fromdict)
    return converter


_shared_converter = functools.cache(strict_converter)


def _is_tuple(kind: Any) -> bool:
    return typing.get_origin(kind) is tuple


def _primitive(value: Any, kind: type) -> Any:
    if type(value) not in _PRIMITIVES[kind]:
        raise ValueError(f"{brief(value)} is no {kind.__name__}")
    return value


def _container(form: type, read: Callable[[Any, Any], Any], value: Any, kind: Any) -> Any:
    if not isinstance(value, form):
        raise ValueError(f"{brief(value)} is no {form.__name__}")
    return read(value, kind)


def _is_the_datas_fault(error: BaseException) -> bool:
    """cattrs gathers every error, even a bug of ours or a lack of memory."""
    from cattrs.errors import CattrsError

    is_wrong_type = isinstance(error, TypeError) and "not part of" in str(error)  # of a union
    return is_wrong_type or isinstance(error, KeyError | ValueError) or type(error) is CattrsError


def _describe(error: BaseException, _kind: type | None) -> str:
    return "a key is missing" if isinstance(error, KeyError) else str(error)
