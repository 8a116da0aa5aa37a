"""Keys that users write, whatever their letter case."""

import re
from collections.abc import Mapping
from typing import Any


def spelling(key: object) -> str:
    """The form in which every file's keys are compared: `Max boxes` is `max_boxes`."""
    return re.sub(r"[\s-]+", "_", str(key).strip().lower())


def by_spelling(section: object) -> dict[str, Any]:
    """A section's values under the spellings of its keys. It is empty for what is no section."""
    if not isinstance(section, Mapping):
        return {}
    return {spelling(key): value for key, value in section.items()}
