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
from anychip.remote import HOST_OPTIONS, HOSTED_OPTIONS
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
    program: str | None = None,
) -> str:
    """Copy a bundle to USER@HOST[:PORT], verify it, and switch to it. Gives its folder there.

    It replaces the deployment of the same `name`, which is by default the file's own. `identity`
    and `known_hosts` default to those in ANYCHIP_BACKEND, and then to the user's SSH config.
    `program` is the anychip command there, for every machine but a PYNQ board.
    """
    if name is None:
        stem = "model" if isinstance(bundle, Bundle) else pathlib.PurePath(bundle).stem
        name = re.sub(r"[^\w.+-]+", "_", stem, flags=re.ASCII).lstrip(".+-")[:100] or "model"
    if not _NAME.fullmatch(name):
        raise ArgumentError(f"The name {brief(name)} is not plain. Use letters, digits, _ and -.")
    bundle = bundle if isinstance(bundle, Bundle) else Bundle.load(bundle)
    named = DeviceSpec.parse()
    kept = HOSTED_OPTIONS if named.name == bundle.target.backend else HOST_OPTIONS
    options = {key: value for key, value in named.options.items() if key in kept}
    given = {"host": host, "identity": identity, "known_hosts": known_hosts, "program": program}
    options |= {key: os.fspath(value) for key, value in given.items() if value is not None}
    done = find_backend(DeviceSpec(bundle.target.backend, options=options)).deploy(bundle, name)
    for note in done.notes:
        _log.warning("%s", note)
    return done.folder
