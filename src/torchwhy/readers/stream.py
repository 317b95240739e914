"""Bytes from a file or a pipe, unzipped and decoded a piece at a time."""

import codecs
import itertools
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from . import limits
from .limits import MB, Refused

_PIECE = 1 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def open_pieces(file: BinaryIO) -> tuple[bytes, Iterator[bytes]]:
    """The start of the content, by which to tell its format, and the whole of it."""
    head, pieces = _peek(iter(lambda: file.read(_PIECE), b""))
    return _peek(_unzipped(pieces)) if head.startswith(b"\x1f\x8b") else (head, pieces)


def _peek(pieces: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = b""
    while len(head) < _PIECE and (piece := next(pieces, None)) is not None:
        head += piece
    return head, itertools.chain([head], pieces)


def _unzipped(pieces: Iterable[bytes]) -> Iterator[bytes]:
    unzipper, taken, given = zlib.decompressobj(wbits=31), 0, 0
    # Small feeds, as zlib copies what it leaves unused, and a file may hold any number of zipped members.
    for rest in (piece[start : start + 16384] for piece in pieces for start in range(0, len(piece), 16384)):
        taken += len(rest)
        while rest:
            if unzipper.eof:
                unzipper = zlib.decompressobj(wbits=31)
            try:
                content = unzipper.decompress(rest)
            except zlib.error:
                raise Refused("is a damaged gzip file") from None
            given += len(content)
            if given > max(16 * MB, limits.UNZIPPED_RATIO * taken):
                raise Refused(f"unzips to over {limits.UNZIPPED_RATIO} times its size, which is the limit")
            yield content
            rest = unzipper.unused_data.lstrip(b"\0")
    if not unzipper.eof:
        raise Refused("is a gzip file whose end is cut off")


def at_most(pieces: Iterable[bytes], most: int, kind: str) -> Iterator[bytes]:
    count = 0
    for piece in pieces:
        count += len(piece)
        check_size(count, most, kind)
        yield piece


def check_size(count: int, most: int, kind: str) -> None:
    if count > most:
        raise Refused(f"is over {most / MB:,g} MB, which is the limit for {kind}")


def encoding_of(head: bytes) -> str:
    if marked := next((name for mark, name in _MARKS if head.startswith(mark)), None):
        return marked
    even, odd = head[0:4000:2], head[1:4000:2]
    if odd.count(0) > len(odd) / 2 > even.count(0):
        return "utf-16-le"
    return "utf-16-be" if even.count(0) > len(even) / 2 > odd.count(0) else "utf-8-sig"


def decoded(pieces: Iterable[bytes], encoding: str) -> Iterator[str]:
    return codecs.iterdecode(pieces, encoding, errors="replace")
