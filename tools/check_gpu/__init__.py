"""`make test-gpu`: which parts of the cuda backend work on this machine's card.

The runner imports only the standard library, so that it still reports where anychip does not
build or import. That is why its values are dataclasses.
"""
