"""How the notes begin that put a bundle's results in doubt. `load` and `deploy` refuse it.

Stored bundles have these words, so they cannot change.
"""

from anychip import BundleError
from anychip.hal import Bundle

MISSED_CLOCK = "The design MISSES its clock"
CHANGED_MODEL = "FINN has CHANGED what the model computes"
DIFFERS = "The design DIFFERS from the model"
ALL = (MISSED_CLOCK, CHANGED_MODEL, DIFFERS)


def check(bundle: Bundle, allow_unsound: bool) -> list[str]:
    """Gives such notes if they are allowed. `compile` keeps the bundle, as it took hours."""
    critical = [note for note in bundle.notes if note.startswith(ALL)]
    if critical and not allow_unsound:
        raise BundleError(
            f"{bundle.name} may give wrong results. {' '.join(critical)} To use it as it is, add "
            "allow_unsound=true to the backend's name, which `deploy` reads from ANYCHIP_BACKEND."
        )
    return critical
