"""One thread at a time exports or trains a torch model.

An export switches modes that all of torch shares, and a run owns its seed and its threads. A step
that another thread took meanwhile could fail, or could get wrong gradients.
"""

import contextlib
import logging
import threading
from collections.abc import Iterator

_QUIET_SECONDS = 60  # Most exports are over by then.
_lock = threading.RLock()
_log = logging.getLogger(__name__)


@contextlib.contextmanager
def torch_lock() -> Iterator[None]:
    is_held = _lock.acquire(timeout=_QUIET_SECONDS)
    try:
        if not is_held:
            _log.warning("Waiting for another thread to finish with its torch model.")
            is_held = _lock.acquire()
        yield
    finally:
        if is_held:
            _lock.release()
