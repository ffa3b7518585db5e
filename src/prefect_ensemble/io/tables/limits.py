"""How large a table may be. Each limit is checked before the table fills the memory."""

from prefect_ensemble.errors import InputError

MAX_TABLE_BYTES = 256 * 2**20
MAX_TABLE_ROWS = 10_000_000
MAX_TABLE_CELLS = 100_000_000
MAX_LINE_LENGTH = 2**21
MAX_EXPANSION = 250
"""How many times its size a file may unpack to. Measured data stays far below this."""
_ALWAYS_ALLOWED_BYTES = 2 * 2**20
SPLIT_IT = "Split it, or save it as NetCDF or Zarr."


def require_size(rows: int, columns: int, most_rows: int = MAX_TABLE_ROWS) -> None:
    """Refuse a table that has too many rows or cells."""
    if rows > most_rows:
        raise InputError(
            f"the table has more than {most_rows:,} rows, which is the limit. {SPLIT_IT}"
        )
    if rows * columns > MAX_TABLE_CELLS:
        raise InputError(
            f"the table has {rows:,} rows of {columns:,} columns, and the limit is "
            f"{MAX_TABLE_CELLS:,} cells. {SPLIT_IT}"
        )


def most_unpacked(file_bytes: int) -> int:
    """The most bytes that a file of this size may unpack to."""
    return max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * file_bytes)


def require_expansion(unpacked_bytes: int, file_bytes: int) -> None:
    """Refuse a small file that would take gigabytes."""
    if unpacked_bytes > most_unpacked(file_bytes):
        raise InputError(
            f"its {file_bytes:,} bytes unpack to more than {MAX_EXPANSION} times as many, which "
            "is the limit. If the file is meant to hold so much, save it as plain text."
        )
