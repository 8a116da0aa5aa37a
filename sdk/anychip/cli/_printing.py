"""Prints the records of `anychip run` as they come."""

from collections.abc import Iterable
from typing import Self

from anychip._support.command_line import report
from anychip.cli import _results
from anychip.cli._signals import uninterrupted


class Printer:
    """As text, or as one JSON array that is closed however the `with` block ends."""

    def __init__(self, as_json: bool) -> None:
        self.failures = 0
        self._as_json = as_json
        self._has_begun = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        # A call that is refused before its first record prints nothing.
        if self._as_json and (self._has_begun or not isinstance(error, Exception)):
            with uninterrupted():
                print("]" if self._has_begun else "[]", flush=True)

    def print_all(self, records: Iterable[_results.Record]) -> None:
        for record in records:
            if error := record.get("error"):
                self.failures += 1
                title = _results.title_of(record)
                report(error if title in error else f"{title}: {error}")
            if self._as_json:
                self._print(("," if self._has_begun else "[") + _results.as_json(record))
            elif not error:
                self._print(_results.as_text(record))

    def _print(self, text: str) -> None:
        with uninterrupted():
            self._has_begun = True
            print(text, flush=True)
