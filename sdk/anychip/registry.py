"""Finds backends, which register in the entry-point group `anychip.backends`."""

import functools
from importlib import metadata

from anychip import trace
from anychip._checks import choices_for, known_keys
from anychip.errors import ArgumentError, UnavailableError
from anychip.hal import Backend
from anychip.remote import HOSTED_OPTIONS
from anychip.spec import DeviceSpec


def backend_names() -> list[str]:
    return sorted(_entry_points().names)


def find_backend(spec: DeviceSpec) -> Backend:
    """Import the backend that `spec` names. This needs no chip."""
    trace.follow_environment()
    entries = _entry_points().select(name=spec.name)
    if not entries:
        raise ArgumentError(
            f"Unknown backend {spec.name!r}. {choices_for(spec.name, backend_names())} "
            "Check ANYCHIP_BACKEND, or install the package that provides it."
        )
    if len(providers := sorted({entry.value for entry in entries})) > 1:
        raise UnavailableError(
            f"Both {' and '.join(providers)} claim the backend {spec.name!r}. Uninstall one."
        )
    try:
        backend: type[Backend] = entries[spec.name].load()
    except Exception as error:  # A vendor's library can fail to import in any way.
        raise UnavailableError(
            f"The backend {spec.name!r} does not import ({type(error).__name__}: {error}). "
            "Install what is missing, or install the backend's package again."
        ) from error
    # A backend may reach its hosts in its own way, as one for boards with no anychip must.
    added = frozenset() if "host" in backend.device_options else HOSTED_OPTIONS
    known_keys(f"{spec.name} option", spec.options, {"fallback", *backend.device_options, *added})
    if spec.options.keys() & added:
        from anychip.hosted.backend import hosted

        return hosted(backend, spec)
    return backend(spec)


@functools.cache
def _entry_points() -> metadata.EntryPoints:
    return metadata.entry_points(group="anychip.backends")
