import pytest

from reflexion_gym import DataError
from reflexion_gym.plumbing.search import index_cache
from reflexion_gym.plumbing.search.index import SearchIndex, write_index
from reflexion_gym.plumbing.search.words import search_terms


class Notes(index_cache.StoredIndex):
    def __init__(self, folder):
        super().__init__(folder)
        self.index = SearchIndex(folder)


def notes(path):
    return index_cache.open_index(
        Notes, [path], lambda folder: write_index(folder, ((x, x) for x in path.read_text().split("|")))
    )


def test_terms():
    assert search_terms("The men's X-Large boxes, don't: 60.00") == ["men", "x", "larg", "box", "don't", "60.00"]


def test_a_changed_file_replaces_its_index(tmp_path):
    (path := tmp_path / "notes").write_text("red fox|the|red red hen")
    first = notes(path)
    assert (first.index.search("reds", 5), first.index.search("the", 5), notes(path)) == ([2, 0], [], first)
    path.write_text("blue")
    assert notes(path).index.document(0) == "blue"
    assert not first.folder.exists()


def test_a_damaged_index_is_named(tmp_path):
    (path := tmp_path / "notes").write_text("red fox")
    folder = notes(path).folder
    index_cache._opened.clear()
    (folder / "documents.jsonl").unlink()
    with pytest.raises(DataError, match=f"{folder.name} is damaged"):
        notes(path)


def test_a_cache_that_cannot_be_written_is_no_obstacle(tmp_path, monkeypatch):
    (path := tmp_path / "notes").write_text("red fox")
    monkeypatch.setenv("XDG_CACHE_HOME", str(path / "cache"))
    assert notes(path).index.search("fox", 1) == [0]
