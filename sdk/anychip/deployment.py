"""anychip.deploy: a bundle onto another machine."""

import logging
import os
import pathlib
import re

from anychip._checks import brief
from anychip._files import Path
from anychip.bundle import Bundle
from anychip.errors import ArgumentError
from anychip.registry import find_backend
from anychip.remote import HOST_OPTIONS
from anychip.spec import DeviceSpec

_NAME = re.compile(r"\w[\w.+-]{0,99}", re.ASCII)
_log = logging.getLogger(__name__)


def deploy(
    bundle: Bundle | Path,
    host: str,
    *,
    name: str | None = None,
    identity: Path | None = None,
    known_hosts: Path | None = None,
) -> str:
    """Copy a bundle to USER@HOST[:PORT], verify it, and switch to it. Gives its folder there.

    It replaces the deployment of the same `name`, which is by default the file's own. `identity`
    and `known_hosts` default to those in ANYCHIP_BACKEND, and then to the user's SSH config.
    """
    if name is None:
        stem = "model" if isinstance(bundle, Bundle) else pathlib.PurePath(bundle).stem
        name = re.sub(r"[^\w.+-]+", "_", stem, flags=re.ASCII).lstrip(".+-")[:100] or "model"
    if not _NAME.fullmatch(name):
        raise ArgumentError(f"The name {brief(name)} is not plain. Use letters, digits, _ and -.")
    bundle = bundle if isinstance(bundle, Bundle) else Bundle.load(bundle)
    options = {k: v for k, v in DeviceSpec.parse().options.items() if k in HOST_OPTIONS}
    given = {"host": host, "identity": identity, "known_hosts": known_hosts}
    options |= {key: os.fspath(value) for key, value in given.items() if value is not None}
    backend = find_backend(DeviceSpec(bundle.target.backend))
    if "host" in backend.device_options:
        backend = find_backend(DeviceSpec(bundle.target.backend, options=options))
    done = backend.deploy(bundle, name)
    for note in done.notes:
        _log.warning("%s", note)
    return done.folder
