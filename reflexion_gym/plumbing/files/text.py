"""Reading text files as people save them."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from reflexion_gym.core.errors import DataError, DataNotFoundError

_GZIP = b"\x1f\x8b"
_ZIP = b"PK\x03\x04"
_CHUNK_BYTES = 16 << 20
# Accented letters and typographic marks in UTF-8. As Windows-1252 they would be nonsense such as "Ã©".
_UTF8_TEXT = re.compile(rb"\xc3[\xa0-\xbf]|\xe2\x80[\x90-\xa6]|(?:[\xd0\xd1][\x80-\xbf]|[\xe3-\xed][\x80-\xbf]{2}){2}")


def read_text(path: Path, *, max_bytes: int) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark, or Windows-1252; gzipped or not. Line ends become `\\n`."""
    return "".join(text_chunks(path, max_bytes=max_bytes, chunk_bytes=max_bytes + 1))


def text_chunks(path: Path, *, max_bytes: int, chunk_bytes: int = _CHUNK_BYTES) -> Iterator[str]:
    """The same piece by piece. The first piece decides the encoding."""
    decoder, line = None, 1
    try:
        for raw in _byte_chunks(path, max_bytes, chunk_bytes):
            if decoder is None:
                encoding = _encoding(path, _whole_characters(raw) if len(raw) == chunk_bytes else raw)
                decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
            text = decoder.decode(raw)
            line += text.count("\n")
            yield text
        if decoder:
            yield decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise DataError(f"{path}, line {line}, is not text in a known encoding. Save the file as UTF-8.") from None


def _byte_chunks(path: Path, max_bytes: int, chunk_bytes: int) -> Iterator[bytes]:
    too_large = DataError(f"{path} is larger than {max_bytes:,} bytes, the limit for such a file. Is it the right one?")
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > max_bytes:
                raise too_large
            source, size = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file, 0
            while raw := source.read(chunk_bytes):
                if (size := size + len(raw)) > max_bytes:
                    raise too_large
                yield raw
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise DataError(f"{path} is a gzip file that is cut short or damaged. Fetch it again.") from None
    except FileNotFoundError:
        raise DataNotFoundError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None


def _encoding(path: Path, start: bytes) -> str:
    from bs4.dammit import UnicodeDammit

    if start.startswith(_ZIP):
        raise DataError(f"{path} is a workbook or a zip archive. Save it as CSV, or unpack it.")
    # A file that mixes UTF-8 with Windows-1252 must fail, and not turn into nonsense.
    accepted = [json.detect_encoding(start), *(() if _UTF8_TEXT.search(start) else ["cp1252"])]
    found = UnicodeDammit(start, user_encodings=accepted).original_encoding
    return str(found) if found in accepted else accepted[0]


def _whole_characters(piece: bytes) -> bytes:
    """In every encoding that we read, a character begins where two ASCII bytes do at a multiple of four."""
    return piece[: next((end for end in range(len(piece) - 4, 0, -4) if piece[end : end + 2].isascii()), None)]
