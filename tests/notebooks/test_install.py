"""The installed package, run in an empty folder. Its dependencies come from this environment."""

import shutil
import subprocess
import sys

import pytest

from ehrstudy.report import results
from ehrstudy.study.book import chapters

OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]


@pytest.fixture(scope="module")
def repository(root, tmp_path_factory):
    """A git repository of the working tree as it stands."""
    copy = tmp_path_factory.mktemp("source") / "ehrstudy"
    shutil.copytree(
        root, copy, ignore=shutil.ignore_patterns(".*", "runs", "_build", "__pycache__")
    )
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    return copy


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_runs_in_an_empty_folder(
    route, repository, tmp_path, python, monkeypatch
):
    source = f"git+{repository.as_uri()}"
    if route == "wheel":
        built = python("pip", "wheel", *OFFLINE, "--wheel-dir", tmp_path, repository)
        assert built.returncode == 0, built.stderr
        (source,) = tmp_path.glob("*.whl")
    site, empty = tmp_path / "site", tmp_path / "empty"
    installed = python("pip", "install", *OFFLINE, "--target", site, source)
    assert installed.returncode == 0, installed.stderr

    empty.mkdir()
    monkeypatch.chdir(empty)
    monkeypatch.setenv("PYTHONPATH", str(site))
    where = "from ehrstudy.book_files import SOURCE; print(SOURCE)"
    assert subprocess.check_output([sys.executable, "-c", where], text=True).startswith(str(site))
    book = "--book" if route == "wheel" else "--no-book"  # the same files; render them once
    command = [site / "bin" / "ehrstudy", "run", "--only", "preprocessing", book]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "WARNING" not in done.stderr
    assert "nafld" in set(results.read(empty / "runs/quick/results.csv").dataset)
    if route == "wheel":
        rendered = {path.stem for path in (empty / "runs/quick/book/notebooks").glob("*.html")}
        assert rendered == set(chapters.names())
        offered = empty / "runs/quick/book/notebooks/results.csv"
        assert offered.read_bytes() == (empty / "runs/quick/results.csv").read_bytes()
