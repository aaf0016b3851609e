"""Open data: downloaded once into ``EHRSTUDY_DATA``, and parsed once into the user's cache."""

import hashlib
import inspect
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from ehrprep.errors import DataError
from ehrprep.files.scratch import stored

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")  # tqdm, in Jupyter without widgets
    import pooch

_PARSED = "frame.parquet"


def data_folder() -> Path:
    """Where open data are kept: ``EHRSTUDY_DATA``, or the user's cache folder."""
    return Path(os.environ.get("EHRSTUDY_DATA") or pooch.os_cache("ehrstudy")).expanduser()


def fetch(source: str, url: str, sha256: str | None) -> Path:
    """The file at ``url`` in the source's folder, downloaded and checked if it is not there yet.

    A file that is already there is used as it is; sources judge it by its content.
    """
    path = data_folder() / source / url.rpartition("/")[2]
    if not path.exists():
        pooch.get_logger().setLevel("WARNING")
        try:
            pooch.retrieve(url, sha256, path.name, path.parent)
        except (OSError, ValueError) as error:
            mismatch = "hash of downloaded file" in str(error)
            cause = "its checksum is wrong" if mismatch else type(error).__name__
            raise DataError(
                f"Could not download {url} ({cause}). Fetch it another way and put it in"
                f" {path.parent}, or set EHRSTUDY_DATA to a folder that has {source}/{path.name}."
            ) from None
    return path


def parsed(parse: Callable[..., pd.DataFrame], files: Sequence[Path]) -> pd.DataFrame:
    """``parse(*files)``, cached by the files' content and the code of the parser's module."""
    content = [pooch.file_hash(str(file)) for file in (inspect.getfile(parse), *files)]
    key = hashlib.sha256(repr((parse.__name__, content)).encode()).hexdigest()[:32]

    def make(draft: Path) -> None:
        try:
            frame = parse(*files)
        except Exception as error:  # archive and R readers raise many kinds
            names = " or ".join(file.name for file in files)
            raise DataError(
                f"Could not read {names} ({type(error).__name__})."
                " If a file is damaged, delete it and it will be downloaded again."
            ) from error
        frame.to_parquet(draft / _PARSED)

    return pd.read_parquet(stored(pooch.os_cache("ehrstudy") / "parsed", key, make) / _PARSED)
