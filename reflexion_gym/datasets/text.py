"""Reading text files as people save them."""

from __future__ import annotations

import codecs
import gzip
import zlib
from pathlib import Path

from reflexion_gym.core.errors import DataError, DataNotFoundError

_GZIP = b"\x1f\x8b"


def read_text(path: Path, *, max_bytes: int) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark, or Windows-1252; gzipped or not. Line ends become `\\n`."""
    try:
        with open(path, "rb") as file:
            raw = (gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file).read(max_bytes + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise DataError(f"{path} is a gzip file that is cut short or damaged. Fetch it again.") from None
    except FileNotFoundError:
        raise DataNotFoundError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    if len(raw) > max_bytes:
        raise DataError(f"{path} is larger than {max_bytes:,} bytes, the limit for such a file. Is it the right one?")
    for encoding in _likely_encodings(raw):
        try:
            return raw.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
        except UnicodeDecodeError:
            continue
    raise DataError(f"{path} is not text in a known encoding. Save it as UTF-8.")


def _likely_encodings(raw: bytes) -> tuple[str, ...]:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ("utf-16",)
    if b"\0" in raw[:2]:
        return ("utf-16-be" if raw[0] == 0 else "utf-16-le",)
    return ("utf-8-sig", "cp1252")
