"""Bytes become text here, and nowhere else. Where the encoding is in doubt, the user is asked."""

import io
from collections.abc import Iterator
from typing import IO

from prefect_ensemble.errors import InputError

# Left to choose among all that it knows, the library takes °C for Chinese.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_GIVE_ENCODING = "Save it as UTF-8, or give its encoding, as in encoding: cp1251."


def find_encoding(content: bytes, remedy: str = _GIVE_ENCODING) -> str:
    """Tell whether bytes are UTF-8, UTF-16, UTF-32 or Windows-1252, or else refuse them."""
    import charset_normalizer

    matches = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS)
    # It ranks its answers by how like prose they look, which a lone θ or € does not.
    in_utf_8 = (each for each in matches if each.encoding == "utf_8" and each.multi_byte_usage)
    match = next(in_utf_8, matches.best())
    if match is None:
        raise InputError(f"its encoding cannot be told. {remedy}")
    return match.encoding


def read_lines(stream: IO[bytes], encoding: str) -> Iterator[str]:
    """Decode a stream line by line, with \\n in place of any other line ending."""
    try:
        with io.TextIOWrapper(stream, encoding) as text:
            yield text.readline().lstrip("\N{BYTE ORDER MARK}")
            yield from text
    except (UnicodeError, LookupError):
        raise InputError(f"it is not text in the encoding '{encoding}'. {_GIVE_ENCODING}") from None


def decode(content: bytes) -> str:
    """Decode a whole file, for which the user has no option to state the encoding."""
    return "".join(read_lines(io.BytesIO(content), find_encoding(content, "Save it as UTF-8.")))
