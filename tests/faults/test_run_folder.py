"""A run harms no file of the user's, shows nothing stale, and forgets no privacy that it spent."""

import os
import pickle
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from ehrstudy.cli import app
from ehrstudy.errors import StudyError
from ehrstudy.parameters import Parameters
from ehrstudy.privacy import Charge, accounting
from ehrstudy.report import results
from ehrstudy.study import Study
from ehrstudy.study.runner.run import Run
from ehrstudy.study.session import ChapterRecord, Session
from tests.notebooks.conftest import toy  # noqa: F401

pytestmark = pytest.mark.usefixtures("toy")


def write(path, content="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content)


def state():
    return {p: (p.lstat().st_mode, p.lstat().st_ctime_ns) for p in Path().rglob("*")}


def notebook(chapter="fits", **parameters):
    return Study(chapter, Parameters(**parameters), Session("out"))


@pytest.fixture
def refused(monkeypatch):
    """Check that both the command and a notebook on its own refuse, and touch nothing."""
    monkeypatch.setattr(Run, "execute", lambda *_: pytest.fail("a chapter was started"))

    def check(cause, data=None):
        before = state()
        done = CliRunner().invoke(app, ["run", "--out", "out", "-p", "data", data or "null"])
        assert done.exit_code == 1
        assert cause in done.stderr
        with pytest.raises(StudyError, match=cause):
            notebook(data=data)
        assert state() == before

    return check


@pytest.mark.parametrize(
    "files",
    [
        "private/diary.txt book/draft.txt",
        "private/scratch/notes.txt",
        "private/parameters.yml private/chapters/one.pickle private/cache/a results.csv",
        "private",
        "models/dsa-own/model.json",
        "results.csv",
    ],
)
def test_a_folder_of_the_users_is_refused(refused, files):
    for name in files.split():
        write(f"out/{name}")
    refused("not a run's folder")


@pytest.mark.parametrize("name", ["book", "models", "results.csv", "private/models"])
@pytest.mark.parametrize("target", ["elsewhere", "nowhere"])
def test_a_link_is_not_followed(refused, name, target):
    notebook()
    write("elsewhere/toy/notes.txt")
    Path("out", name).symlink_to(Path(target).absolute())
    refused("is a link")


@pytest.mark.parametrize("place", ["book", "models/toy", "private/scratch/export"])
def test_data_in_what_a_run_replaces_are_refused(refused, place):
    notebook()
    write(f"out/{place}/events.csv")
    refused("would be replaced", f"out/{place}")
    Path("linked").mkdir()
    Path("linked/events.csv").symlink_to(Path("out", place, "events.csv").absolute())
    refused("would be replaced", "linked")


def test_a_parameter_file_in_what_a_run_replaces_is_refused(refused):
    notebook()
    write("out/book/mine.yml", "seed: 1")
    before = state()
    done = CliRunner().invoke(app, ["run", "out/book/mine.yml", "--out", "out"])
    assert "would be replaced" in done.stderr
    assert state() == before


def test_files_that_a_run_never_touches_may_share_its_folder():
    mine = ["out/parameters.yml", "out/.download.partial", "out/export/events.csv"]
    for path in mine:
        write(path)
    for _ in range(2):
        with Run(Parameters(data="out/export"), Path("out")).opened():
            assert all(map(os.path.exists, mine))


@pytest.fixture
def run(python):
    """Run the toy book on the folder data, with secret noise and a model to save."""
    for name in ("secret", "save", "data/events.csv"):
        write(name)

    def go(*arguments, status=0):
        done = python(
            "ehrstudy", "run", "--out", "out", "--no-book", "-p", "data", "data", *arguments
        )
        assert done.returncode == status, done.stderr
        return done.stderr

    return go


def reported():
    found = results.read(Path("out/results.csv"))
    return set(found.chapter) - {"run"}, found.query("metric == 'private_fits'").value.sum()


def test_changed_data_move_old_outputs_aside_and_their_privacy_stays_counted(run):
    run("--only", "fits")
    write("out/book/index.html")
    times = os.stat("data/events.csv")
    write("data/events.csv", "ours")
    os.utime("data/events.csv", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert "Stale after a change in the data: fits." in run("--only", "outputs")
    assert reported() == ({"outputs"}, 3)
    (aside,) = Path("out/private/stale").iterdir()
    assert (aside / "results.csv").exists()
    for name in ("book", "models/toy", "private/pages/fits.ipynb"):
        assert (aside / name).exists()
        assert not Path("out", name).exists()


def test_what_is_stale_follows_what_has_changed(run, tmp_path, monkeypatch):
    monkeypatch.setattr("ehrstudy.study.book.chapters.SOURCE", tmp_path / "toy")
    run()
    shutil.copytree("data", "copy")
    Path("data/events.csv").touch()
    cases = [
        ({"seed": 1, "side_by_side": 1, "folds": 4}, ["fits", "outputs"]),
        ({"epsilon": 2}, ["outputs"]),
        ({"outcome": "death"}, []),
        ({"date_order": "day_first"}, []),
        ({"data": "copy"}, []),
        ({"data": None}, []),
    ]
    for number, (change, kept) in enumerate(cases):
        out = shutil.copytree("out", tmp_path / f"out{number}")
        with (again := Run(Parameters(**{"data": "data"} | change), out)).opened():
            assert list(filter(again.finished, ["fits", "outputs"])) == kept, change
            assert (out / "models/toy").exists() == ("fits" in kept)
            assert again.results().query("metric == 'private_fits'").value.item() >= 3

    notebook("another", data="data", outcome="death")
    assert Path("out/models/toy").exists()
    notebook("another", data="copy")
    assert not Path("out/models/toy").exists()


def test_replaced_fits_and_those_of_a_failed_chapter_stay_counted(run):
    write("fail-fit2")
    run("--only", "fits", status=1)
    run("--only", "fits", "-p", "seed", 3)
    assert reported() == ({"fits"}, 5)


def test_seeded_fits_count_only_while_they_are_used(run):
    os.remove("secret")
    for seed in (0, 3):
        run("--only", "fits", "-p", "seed", seed)
    assert reported() == ({"fits"}, 3)


def test_a_folder_of_the_first_release_opens_as_stale_and_keeps_its_account(run):
    record = ChapterRecord.__new__(ChapterRecord)
    record.rows = results.tidy([{"metric": "score", "value": 0.5}], chapter="fits")
    record.spent = {"own": {"0" * 32: accounting.statement([Charge("", 10.0)], 1e-5, False)}}
    for name in (
        "private/pages/fits.ipynb",
        "private/chapters/fits.pickle",
        "models/old/model.json",
    ):
        write(f"out/{name}")
    content = pickle.dumps(record, 2).replace(b"ehrstudy.study.session", b"ehrstudy.session")
    Path("out/private/chapters/fits.pickle").write_bytes(content)
    assert "a change in the release: fits." in run("--only", "outputs")
    assert reported() == ({"outputs"}, 2)
    assert not Path("out/models/old").exists()
    assert list(Path("out/private/stale").glob("*/models/old/model.json"))
