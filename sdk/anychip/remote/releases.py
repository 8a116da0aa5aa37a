"""Folders of files under ~/anychip on a host, and the links that put them in use.

A release is never changed. It is uploaded under a temporary name, verified and renamed, and only
then does one rename of a link switch to it. A cut at any point leaves the old one in use.
"""

import hashlib
import os
import shlex
from collections.abc import Mapping
from contextlib import suppress

from anychip.errors import DeviceError
from anychip.graph import checksums
from anychip.progress import progress
from anychip.remote.connection import Connection

_SPARE = 4  # releases with no link, as a running program may still be reading one

_PRUNE = f"""
find . -maxdepth 1 -name '.partial-*' -mmin +60 -exec rm -rf {{}} +
linked=$(for link in ../*; do readlink "$link"; done)
for release in $(ls -t); do
    case "$linked" in *"$release"*) ;; *) echo "$release" ;; esac
done | tail -n +{_SPARE + 1} | xargs rm -rf
"""


class Releases:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        home = self._must("make ~/anychip", "mkdir -p ~/anychip/.releases && cd ~/anychip && pwd")
        self._root = home.splitlines()[-1]  # A login script may have printed lines before it.
        self._store = f"{self._root}/.releases"

    def install(self, files: Mapping[str, bytes]) -> str:
        """The folder that holds these files. Those that start with #! can be run."""
        listing = "".join(f"{digest}  {name}\n" for name, digest in checksums(files).items())
        key = hashlib.sha256(listing.encode()).hexdigest()[:16]
        found = self._connection.run(f"cd {shlex.quote(self._store)} && ls -d {key}-*")
        for name in [word for word in found.output.split() if word.startswith(key)]:
            if self._connection.run(self._verify(name) + " && touch .", listing).ok:
                return f"{self._store}/{name}"

        unique = os.urandom(4).hex()
        partial, final = f".partial-{unique}", f"{key}-{unique}"
        scripts = [name for name, data in files.items() if data.startswith(b"#!")]
        size = sum(map(len, files.values()))
        progress.info(f"Copying {size:,} bytes to {self._connection.address}")
        try:
            self._connection.upload(f"{self._store}/{partial}", files)
            self._must("verify the copy", self._verify(partial), listing)
            finish = [
                f"cd {shlex.quote(self._store)}/{partial}",
                shlex.join(["chmod", "+x", "--", ".", *scripts]),
                "find . -exec sync {} +",  # or a power cut could leave the link to empty files
                f"cd .. && mv {partial} {final}",
            ]
            self._must("finish the copy", " && ".join(finish))
        except DeviceError:
            with suppress(DeviceError):
                self._connection.run(f"rm -rf {shlex.quote(self._store)}/{partial}")
            raise
        self._connection.run(f"cd {shlex.quote(self._store)} || exit\n{_PRUNE}")
        return f"{self._store}/{final}"

    def switch(self, name: str, folder: str) -> str:
        """Point ~/anychip/NAME at a release, and give that path."""
        target, new = (
            shlex.quote(folder.removeprefix(f"{self._root}/")),
            f".link-{os.urandom(4).hex()}",
        )
        steps = f"ln -s {target} {new} && mv -T {new} {shlex.quote(name)} && sync ."
        script = f"cd {shlex.quote(self._root)} && {steps} || {{ rm -f {new}; false; }}"
        self._must(f"switch {name}", script)
        return f"{self._root}/{name}"

    def _verify(self, name: str) -> str:
        return f"cd {shlex.quote(f'{self._store}/{name}')} && sha256sum --check --quiet"

    def _must(self, action: str, script: str, given: str = "") -> str:
        done = self._connection.run(script, given)
        if not done.ok:
            raise DeviceError(
                f"Cannot {action} on {self._connection.address}: {' '.join(done.errors.split())}. "
                "Check its disk, and try again."
            )
        return done.output
