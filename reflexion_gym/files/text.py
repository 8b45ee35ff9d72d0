"""Reading text files as people save them."""

from __future__ import annotations

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from reflexion_gym.core.errors import DataError, DataNotFoundError

_GZIP = b"\x1f\x8b"
_ZIP = b"PK\x03\x04"
_CHUNK_BYTES = 16 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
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
                decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(_encoding(path, raw))(), True)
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
    if start.startswith(_ZIP):
        raise DataError(f"{path} is a workbook or a zip archive. Save it as CSV, or unpack it.")
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    if b"\0" in start[:2]:
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return "utf-8" if _UTF8_TEXT.search(start) else "cp1252"  # A mixed file must fail, not turn into nonsense.
    return "utf-8"
