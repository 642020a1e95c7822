"""Processing a long record in chunks, to bound the size of temporary arrays."""

from collections.abc import Iterator

CHUNK_ROWS = 2**15


def split_rows(row_count: int) -> Iterator[slice]:
    """Yield consecutive slices of at most CHUNK_ROWS rows that cover `row_count` rows."""
    for start in range(0, row_count, CHUNK_ROWS):
        yield slice(start, min(start + CHUNK_ROWS, row_count))
