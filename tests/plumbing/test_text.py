import codecs
import gzip

import pytest

from reflexion_gym import DataError
from reflexion_gym.plumbing.files.text import read_text, text_chunks

# Statistical guessers take several of these for another encoding.
WESTERN = [
    "é",
    "Café",
    "“quoted”",
    "it\u2019s",
    "Zürich",
    "5 €",
    "£5",
    "„groß“ für",
    "São João",
    "¿Qué?",
    "a \u2013 b…",
]
OTHERS = ["東京", "Привет", "😀😀😀", "믯뾿", "Ã© is how a misread é looks", '<?xml version="1.0" encoding="koi8-r"?>é']
UNICODE = [
    (b"", "utf-8"),
    *(("\ufeff".encode(name), name) for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")),
]
MANY_LINES = "a plain line\n" * 40


@pytest.fixture(params=["whole", "gzipped", 5, 16, 101])
def read(request, tmp_path):
    """Reads bytes in one of the ways that must all agree: whole, or in pieces of some size."""

    def read(content):
        (path := tmp_path / "file").write_bytes(content if request.param in ("whole", 16) else gzip.compress(content))
        if isinstance(request.param, str):
            return read_text(path, max_bytes=1 << 20)
        return "".join(text_chunks(path, max_bytes=1 << 20, chunk_bytes=request.param))

    return read


@pytest.mark.parametrize(("mark", "encoding"), [*UNICODE, (b"", "cp1252")])
def test_text_is_read_as_people_save_it(read, mark, encoding):
    for words in WESTERN if encoding == "cp1252" else WESTERN + OTHERS:
        for text in (words, f"q,a\n{words},1\n", f"{MANY_LINES}{words}\n", f"{words}\n{MANY_LINES}{words}"):
            for line_end in ("\n", "\r\n", "\r"):
                assert read(mark + text.replace("\n", line_end).encode(encoding)) == text


@pytest.mark.parametrize(
    "content",
    [
        f"Café\n{MANY_LINES}".encode() + "thé\n".encode("cp1252"),
        codecs.BOM_UTF8 + f"tea\n{MANY_LINES}thé\n".encode("cp1252"),
        f"tea\n{MANY_LINES}tea".encode("utf-16")[:-1],
        f"tea\n{MANY_LINES}".encode() + "「あ」、これはテストです。".encode("shift-jis"),
    ],
    ids=["mixed", "wrong mark", "cut short", "another code page"],
)
def test_what_would_be_garbled_is_refused_with_its_line(read, content):
    with pytest.raises(DataError, match="line 42, is not text in a known encoding"):
        read(content)


def test_utf_8_after_windows_1252_is_refused(read):
    with pytest.raises(DataError, match=r"line (1|42), is not text in a known encoding"):
        read(f"thé\n{MANY_LINES}".encode("cp1252") + "Café\n".encode())


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_its_mark_is_refused(read, encoding):
    with pytest.raises(DataError, match="UTF-16 without a byte order mark"):
        read("a = “é”\r\n".encode(encoding))


def test_an_empty_file_never_reads_as_letters(read):
    assert read(b"") == read(codecs.BOM_UTF8) == ""
    with pytest.raises(DataError, match="is empty"):
        read(codecs.BOM_UTF16_LE)


def test_a_large_file_whose_only_accent_comes_late(tmp_path):
    text = MANY_LINES * 40_000 + "Café\n"
    (tmp_path / "large.gz").write_bytes(gzip.compress(text.encode("cp1252"), 1))
    pieces = list(text_chunks(tmp_path / "large.gz", max_bytes=1 << 30))
    assert max(map(len, pieces)) < len(text)
    assert "".join(pieces).endswith("line\nCafé\n")
    assert sum(map(len, pieces)) == len(text)
