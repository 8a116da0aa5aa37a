def unfilter(rows: bytearray, count: int, step: int, /) -> None:
    """In place, for `count` inflated rows with `step` bytes in a pixel, from 1 to 3."""
