"""Messages to anychip, as lines that start with @anychip, and its answers."""

import json
import os
import sys
from typing import Any

_EVENTS = os.fdopen(os.dup(1), "w")  # FINN replaces sys.stdout.


def emit(event: str, text: str = "") -> None:
    print("\n@anychip", json.dumps([event, text]), file=_EVENTS, flush=True)


def ask(question: str, facts: Any) -> Any:
    """anychip ends the build where it has no answer."""
    with open(f"{question}.json", "w") as file:
        json.dump(facts, file)
    emit("question", question)
    answer = sys.stdin.readline()
    if not answer:
        os._exit(1)
    return json.loads(answer)
