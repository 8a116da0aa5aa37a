"""What the runner raises. A message names the cause and the next step."""


class BoardError(Exception):
    """The board, or the package on it, is at fault."""


class BadInput(BoardError, ValueError):
    """An array has a shape or a value that the model does not take."""


class Stalled(BoardError, TimeoutError):
    """The accelerator did not finish. The next call programs the FPGA again."""
