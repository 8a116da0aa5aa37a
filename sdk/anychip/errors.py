"""Every error that anychip raises. A message names the cause and the next step."""

import copyreg
from typing import Any

# What messages call a model that has no file. Its name may stand anywhere in a sentence.
_UNNAMED = ("the bundle ", "the given model ", "the ONNX model ")


class Error(Exception):
    """The base class of every error that anychip raises.

    The message names the cause and the next step. A device stays usable after any of them but
    `ClosedError`.

    >>> try:
    ...     device.decode("missing.jpg")
    ... except anychip.Error as error:
    ...     print(error)
    Cannot read missing.jpg: No such file or directory. Check the path.
    """

    def __str__(self) -> str:
        message = super().__str__()
        return f"T{message[1:]}" if message.startswith(_UNNAMED) else message

    def __reduce__(self) -> tuple[Any, ...]:
        # Exception's own calls __init__ with the message, and subclasses take other arguments.
        return copyreg.__newobj__, (type(self), *self.args), vars(self)  # type: ignore[attr-defined]


class ArgumentError(Error, ValueError):
    """An argument, a device's name or an option is wrong."""


class FileError(Error):
    """A file cannot be read or written, or is past a limit."""


class ImageError(Error):
    """An image is damaged, too large, or in a format that is not supported."""


class VideoError(Error):
    """A video is damaged or in a format that is not supported, or a camera does not answer."""


class RecipeError(Error, ValueError):
    """A preprocessing recipe is wrong, or does not fit its model."""


class ModelError(Error):
    """A model cannot be read, exported, compiled or run."""


class AccuracyError(ModelError):
    """A model loses more than `max_drop` however it is quantised. `drop` is the least it lost."""

    def __init__(self, message: str, drop: float = 1.0) -> None:
        super().__init__(message)
        self.drop = drop


class InputError(Error, ValueError):
    """An array does not have the name, shape or dtype that the model takes."""


class BundleError(Error):
    """A bundle is damaged, too new, or made for another target."""


class FallbackError(Error):
    """The chip cannot do a step, and the device was opened with `fallback=error`.

    Without that option the step runs on the CPU, and is counted in `Device.stats`.
    """


class DeviceError(Error):
    """The device itself is at fault, whatever its input. It may be out of memory, for example."""


class UnavailableError(DeviceError):
    """A backend is installed, but its chip or its libraries are missing."""


class ClosedError(DeviceError):
    """A device, or something that it made, was used after the device was closed."""


def to_dict(error: Error) -> dict[str, str]:
    """Describe an error for another process, which may know only the classes above."""
    base = next(base for base in type(error).__mro__ if base.__module__ == __name__)
    return {"error": base.__name__, "message": str(error)}


def from_dict(description: dict[str, str], prefix: str = "") -> Error:
    """Rebuild what `to_dict` described. A class that this release lacks becomes DeviceError."""
    message = prefix + description["message"]
    error_class = globals().get(description["error"])
    if isinstance(error_class, type) and issubclass(error_class, Error):
        return error_class(message)
    return DeviceError(message)
