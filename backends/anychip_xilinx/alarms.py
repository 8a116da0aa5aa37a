"""How the notes begin that put a bundle's results in doubt. `deploy` repeats them.

Stored bundles have these words, so they cannot change.
"""

MISSED_CLOCK = "The design MISSES its clock"
CHANGED_MODEL = "FINN has CHANGED what the model computes"
ALL = (MISSED_CLOCK, CHANGED_MODEL)
