"""Finding a catalogue's files."""

from __future__ import annotations

from pathlib import Path

from reflexion_gym.core.errors import DataError, DataNotFoundError
from reflexion_gym.envs.webshop.products import CatalogueFiles
from reflexion_gym.plumbing.files.locations import data_folders, find_files
from reflexion_gym.plumbing.net.download import RemoteFile, fetch

# The links of upstream's own setup are often dead. This copy's files have the official hashes.
_COPY = "https://huggingface.co/datasets/YWZBrandon/webshop-data/resolve/ce990fff5aee388db2706f07820c578ab68e0453/"
_HUMAN = "items_human_ins.json"
_SMALL = ("items_shuffle_1000.json", "items_ins_v2_1000.json", _HUMAN)
_FULL = ("items_shuffle.json", "items_ins_v2.json", _HUMAN)
_HASHES = {
    "items_shuffle_1000.json": "30a4765c3a327af72d9a9a95a6b2486d516f0fa1d3ecd83681901ce82a21b269",
    "items_ins_v2_1000.json": "f88a36314a397b53b3d9c3fa5878e5f7b26d35019a51ec83fbedeca61a948f6f",
    "items_human_ins.json": "cf78667548a71786e1d9049c24b802e48e1084ad4bb021cae56ce1f6d96954a3",
    "items_shuffle.json": "2ef591d65df3af89e972ab72468eb82cbf124d876552d9f3678667edd620a6c8",
    "items_ins_v2.json": "1d36af476bdb8f82a5da62bd8acdabe54cd8de2fa84010d37da5c4890feb447e",
}
_SAMPLE_FOLDER = Path(__file__).parent / "sample"
SAMPLE = CatalogueFiles(
    _SAMPLE_FOLDER / "items_shuffle.json", _SAMPLE_FOLDER / "items_ins_v2.json", _SAMPLE_FOLDER / _HUMAN
)


def official_files(*, full: bool, download: bool) -> CatalogueFiles:
    names, folders = _FULL if full else _SMALL, data_folders("webshop")
    for folder in folders:
        if found := find_files(folder, names):
            return CatalogueFiles(*found)
    if full and not download:
        raise DataNotFoundError(
            f"The full catalogue ({_FULL[0]}, 5.5 GB) is not on this machine, and is never downloaded unasked. Run "
            f"`reflexion-gym download webshop --split paper`, or get {', '.join(_FULL)} from {_COPY} and put them in "
            f'{folders[0]}. Or use split="small", or split="sample" for the tasks that ship in the package.'
        )
    return CatalogueFiles(*(fetch(RemoteFile(_COPY + name, _HASHES[name]), folders) for name in names))


def files_in(folder: Path, *, full: bool | None) -> CatalogueFiles:
    """Returns the catalogue's files in the folder. If it holds both official catalogues, `full` chooses one."""
    if not folder.is_dir():
        raise DataError(
            f"{folder} is a file. data= takes the folder that holds items_shuffle*.json and its companions."
        )
    products = _one(folder, "items_shuffle", (_FULL if full else _SMALL)[0])
    matching = products.name.removesuffix(".gz").replace("items_shuffle", "items_ins_v2")
    return CatalogueFiles(
        products, _one(folder, "items_ins_v2", matching), next(iter(find_files(folder, [_HUMAN])), None)
    )


def _one(folder: Path, start: str, preferred: str) -> Path:
    names = sorted(
        {path.name.removesuffix(".gz") for end in (".json", ".json.gz") for path in folder.glob(f"{start}*{end}")}
    )
    if not names:
        raise DataNotFoundError(f"{folder} holds no {start}*.json, gzipped or not. docs/webshop.md lists the files.")
    if len(names) > 1 and preferred not in names:
        raise DataError(f"{folder} holds {' and '.join(names)}. Keep one catalogue to a folder.")
    return find_files(folder, [preferred if preferred in names else names[0]])[0]
