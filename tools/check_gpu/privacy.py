"""Takes out of a message whatever names the user or the machine, or may be a secret."""

import contextlib
import getpass
import os
import platform
import re

_SECRET_NAME = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|KEY", re.I)
_SHORTEST_SECRET = 6  # Shorter values are switches, such as "1" and "true".
_URL = re.compile(r"\b[a-z][a-z0-9+.-]*://\S+")
_FOLDERS = re.compile(r"(?<![\w.)\]])(?:~|\.\.?)?/(?:[^\s/'\":]+/)+")


def scrub(text: str) -> str:
    """A path keeps only its last name."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, "<secret>")
    text = _URL.sub("<url>", text)
    for folder in (os.getcwd(), os.path.expanduser("~")):  # They may have spaces.
        if folder != "/":
            text = re.sub(rf"{re.escape(folder)}(?!\w)", "/folder", text)
    text = _FOLDERS.sub(".../", text)
    names = {platform.node(): "<host>"}
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        names[getpass.getuser()] = "<user>"
    for name, stand_in in names.items():
        if name:
            text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", stand_in, text)
    return text
