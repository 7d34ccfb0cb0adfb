"""Finding an overlong row or cell in a stream, so that a file is refused before it is held in memory."""

import re
from collections.abc import Iterator
from typing import IO

_CHUNK_BYTES = 2**22

# Each pattern matches the whole rows, strings or tags at the start of some bytes.
# A quotation mark opens a cell only at the cell's start.
CSV_ROWS = re.compile(rb'(?:(?:[^"\r\n]++|(?<=[^,;|\t\r\n])"|"(?:[^"]++|"")*+")*+[\r\n])*+')
JSON_STRINGS = re.compile(rb'(?:[^"]*+"(?:[^"\\]++|\\.)*+")*+', re.DOTALL)
XML_TAGS = re.compile(rb"(?:.*(?=<))?", re.DOTALL)


class TooLong(Exception):
    """A stream has a part that is longer than allowed."""


def whole_parts(stream: IO[bytes], parts: re.Pattern[bytes], longest: int) -> Iterator[bytes]:
    """The stream in pieces that end where a part does. Raises TooLong once an unfinished part is over `longest`."""
    rest = b""
    while chunk := stream.read(_CHUNK_BYTES):
        rest += chunk
        end = whole.end() if (whole := parts.match(rest)) else 0
        yield rest[:end]
        if len(rest := rest[end:]) > longest:
            raise TooLong
    yield rest
