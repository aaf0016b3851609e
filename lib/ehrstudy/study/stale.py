"""What a chapter's outputs rest on, and what becomes of them when that changes."""

import glob
import hashlib
import json
import sys
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ehrprep.question import Question
from ehrstudy.errors import StudyError
from ehrstudy.parameters import CohortsSection, CommonSection, Own, Parameters
from ehrstudy.study.layout import ELSEWHERE, RunFolder
from ehrstudy.study.session import Account, ChapterRecord
from ehrstudy.writing import write_atomically

REVISION = 4  # raise it in a release that changes results, which makes earlier ones stale
RELEASE, DATA = "the release", "the data"
RECORDS = {RELEASE, DATA, *Own.model_fields}
STUDY = RECORDS | {*CohortsSection.model_fields, *Question.model_fields} - {"described_datasets"}


def inputs(params: Parameters) -> list[Path]:
    """The user's data folder, and the files that may be read as part of it."""
    if params.data is None:
        return []
    data = Path(params.data).expanduser().resolve()
    files = [data / name for name in sorted(glob.glob("**", root_dir=data, recursive=True))]
    if params.true_years:
        files.append(data / Path(params.true_years).expanduser())
    if params.label_file:
        labels = Path(params.label_file).expanduser().resolve()
        files += [labels, *labels.glob("**/*.parquet")]
    return [data, *filter(Path.is_file, files)]


def claim(folder: RunFolder, params: Parameters, others: Sequence[Path] = ()) -> None:
    """Create the run's folder, unless a run there could harm the data or ``others`` it reads."""
    paths = inputs(params)
    if paths and folder.root.resolve().is_relative_to(paths[0]):
        raise StudyError(f"A run does not write inside the data folder. {ELSEWHERE}")
    folder.create([*paths, *others])


def basis(params: Parameters, folder: RunFolder) -> dict[str, Any]:
    """All that decides the question. Seeds and resamples only repeat it, and are left out."""
    values = params.model_dump(mode="json", exclude=set(CommonSection.model_fields))
    return values | {RELEASE: REVISION, DATA: _contents(inputs(params), folder)}


def _contents(paths: list[Path], folder: RunFolder) -> dict[str, str]:
    """Each file's hash. A file is read again only when its size or its times have changed."""
    memory = folder.private / "hashes.json"
    known = json.loads(memory.read_bytes()) if memory.exists() else {}
    hashes, remembered = dict.fromkeys(map(str, paths), ""), len(known)
    for path in paths:
        with suppress(IsADirectoryError, FileNotFoundError, PermissionError):
            stat = path.stat()
            key = repr((str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
            if key not in known:
                with path.open("rb") as file:
                    known[key] = hashlib.file_digest(file, "sha256").hexdigest()
            hashes[str(path)] = known[key]
    if len(known) > remembered:
        write_atomically(memory, json.dumps(known).encode())
    return hashes


def set_aside(
    folder: RunFolder, now: Mapping[str, Any], watched: Mapping[str, Collection[str]]
) -> None:
    """Move what is stale into ``private/stale/``, and say so.

    A chapter is stale if it differs from the basis ``now`` in a name that is ``watched`` for it.
    The book and the results go with it. Its spending stays in the account.
    """
    records = {name: ChapterRecord.load(folder.record(name)) for name in folder.chapters()}
    changes = {
        name: {key for key in watched.get(name, ()) if record.basis.get(key) != now.get(key)}
        for name, record in records.items()
    }
    stale = [name for name in records if changes[name]]
    if not stale:
        return
    causes = {
        key for name in stale for key in (changes[name] if records[name].basis else [RELEASE])
    }
    models = {folder.root / path for name in stale for path in records[name].models}
    if RELEASE in causes:  # the first release did not record which chapter saved a model
        models |= {path for place in folder.model_folders for path in place.glob("*")}
    models -= {
        folder.root / p for name in records if name not in stale for p in records[name].models
    }
    paths = [folder.book, folder.results, folder.private / "results.csv", *sorted(models)]
    for name in stale:
        Account(folder).add(records[name].spent)  # the first release kept no account
        # The record goes last, so that a move which is cut short is finished by the next run.
        paths += [folder.page(name), folder.notebook(name), folder.record(name)]
    folder.stale.mkdir(exist_ok=True)
    aside = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M%S-"), dir=folder.stale))
    for path in filter(Path.exists, paths):
        target = aside / path.relative_to(folder.root)
        target.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # another notebook has just moved it
            path.rename(target)
    sys.stderr.write(
        f"Stale after a change in {', '.join(sorted(causes))}: {', '.join(stale)}. Their pages, "
        f"results and models, and the book, were moved to {aside.relative_to(folder.root)}. "
        "The privacy that they spent stays counted.\n"
    )
