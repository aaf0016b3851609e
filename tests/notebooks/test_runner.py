"""`ehrstudy run`, on a toy book."""

import shutil
import subprocess
import sys
import time

import psutil
import pytest
from click.testing import CliRunner

from ehrstudy.cli import app
from ehrstudy.parameters import Parameters
from ehrstudy.privacy import Charge, accounting
from ehrstudy.report import results
from ehrstudy.study.runner.run import Run

pytestmark = pytest.mark.usefixtures("toy")


def fitted(tmp_path):
    return (tmp_path / "fitted").read_text().split()


def test_a_run_on_own_records_shares_nothing_private(tmp_path, python, shared_files_with):
    data, run = tmp_path / "planted path", tmp_path / "runs" / "quick"
    data.mkdir()
    done = python("ehrstudy", "run", "-p", "data", data.name, "-p", "seeds", 2)
    assert done.returncode == 0, done.stderr
    assert str(run / "book" / "index.html") in done.stdout
    assert sorted(path.name for path in run.iterdir()) == ["book", "private", "results.csv"]
    assert (run / "private").stat().st_mode & 0o777 == 0o700
    assert "PLANTED-ID " in (run / "private/notebooks/outputs.ipynb").read_text()
    page = (run / "book/notebooks/outputs.html").read_text()
    assert 'alt="Empty axes."' in page
    assert "Read from DATA." in page
    assert "output stream" not in page
    for secret in (data.name, tmp_path.name):
        assert not shared_files_with(run, secret)

    spent = results.read(run / "results.csv").query("chapter == 'run'").set_index("metric").value
    assert spent["private_fits"] == 3  # four uses, of which two share a fit
    epsilon, _ = accounting.epsilon([Charge("all", 10.0, steps=3)], 1e-5)
    assert spent["total_epsilon"] == pytest.approx(epsilon, rel=1e-4)

    # A chapter that the records cannot support says why, and the other keeps its results.
    (tmp_path / "unsupported").touch()
    done = python("ehrstudy", "run", "-p", "data", data, "--only", "outputs")
    assert done.returncode == 0, done.stderr
    page = (run / "book/notebooks/outputs.html").read_text()
    assert "&lt;b&gt;stays&lt;/b&gt; and fewer than 11 deaths in DATA" in page
    assert set(results.read(run / "results.csv").chapter) == {"fits", "run"}


@pytest.mark.parametrize(("data", "kernels"), [(None, 1), ("mine", 2)])
def test_a_kernel_takes_the_next_chapter_afresh_unless_it_read_records(
    toy, tmp_path, python, data, kernels
):
    (tmp_path / "mine").mkdir()
    for name in ("fits", "outputs"):
        with (toy / f"notebooks/{name}.py").open("a") as chapter:
            chapter.write(
                "\n# %%\nassert 'left_over' not in globals()\n"
                "left_over = __import__('os').getpid()\n"
                f"open({str(tmp_path)!r} + f'/kernel-{{left_over}}', 'w').close()\n"
            )
    done = python("ehrstudy", "run", "--no-book", *(["-p", "data", data] if data else []))
    assert done.returncode == 0, done.stderr
    pids = [int(path.name.removeprefix("kernel-")) for path in tmp_path.glob("kernel-*")]
    assert len(pids) == kernels
    assert not any(map(psutil.pid_exists, pids))


def test_a_cell_that_raises_fails_the_run_and_shows_no_value(tmp_path, python):
    (tmp_path / "raise").touch()
    (tmp_path / "mine").mkdir()
    done = python("ehrstudy", "run", "--only", "outputs", "-p", "data", "mine", "--out", "{out}")
    assert done.returncode == 1
    assert "outputs failed. KeyError" in done.stderr
    assert "PLANTED-ID" not in done.stderr + done.stdout
    assert [path.name for path in (tmp_path / "{out}").iterdir()] == ["private"]

    shutil.copy(tmp_path / "{out}/private/notebooks/outputs.ipynb", tmp_path / "toy/notebooks")
    (tmp_path / "toy/_toc.yml").write_text("format: jb-book\nroot: notebooks/outputs\n")
    command = [shutil.which("jupyter-book", path=f"{sys.prefix}/bin"), "build", "toy"]
    built = subprocess.run(command, capture_output=True, text=True)
    assert built.returncode != 0
    assert "raised an exception" in built.stderr


def test_a_killed_run_resumes_where_it_stopped(tmp_path, python):
    """Kills fall within the writing of a fit, a page and the results, a fit, and the rendering."""
    arguments = ["ehrstudy", "run", "--only", "fits"]
    every = ["0", "0", "1", "2"]  # the first fit is made again, as it was only half written
    points = {"cache": every[:1], "fit1": every[:2]}
    for point, finished in (
        points | dict.fromkeys(["report", "pages", "book", "quick"], every)
    ).items():
        switch = tmp_path / f"pause-{point}"
        switch.touch()
        process = psutil.Popen([sys.executable, "-m", *arguments])
        while not (tmp_path / "paused").exists():
            assert process.poll() is None
            time.sleep(0.05)
        for each in [process, *process.children(recursive=True)]:
            each.kill()
        process.wait()
        switch.unlink()
        (tmp_path / "paused").unlink()
        assert fitted(tmp_path) == finished
        assert not (tmp_path / "runs/quick/results.csv").exists()
    assert python(*arguments).returncode == 0
    assert fitted(tmp_path) == every
    assert not list((tmp_path / "runs").rglob("*.partial"))
    assert (tmp_path / "runs/quick/book/notebooks/fits.html").exists()
    found = results.read(tmp_path / "runs/quick/results.csv")
    assert found.query("chapter == 'fits'").value.tolist() == [0.5, 0.625, 0.75]


def test_a_run_that_filled_its_disk_says_so_and_resumes(tmp_path):
    """The disk is a small tmpfs in a mount namespace of the test's own."""
    (tmp_path / "disk").mkdir()
    mount = "mount -t tmpfs -o size=2m tmpfs disk"
    isolated = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*isolated, mount]).returncode:
        pytest.skip("this system gives no mount namespaces")
    run = f"'{sys.executable}' -m ehrstudy run --only fits --no-book --out disk/run"
    script = f"""{mount} && {run} || exit 2
        cat /dev/zero > disk/filler
        {run} -p seed 1 && exit 3
        rm disk/filler && {run} -p seed 1"""
    done = subprocess.run([*isolated, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "The disk is full" in done.stderr
    assert "Traceback" not in done.stderr
    assert fitted(tmp_path) == ["0", "1", "2", "3"]


def test_published_notebooks_are_clean_and_validate_until_a_sign_flips(toy, tmp_path, root, python):
    done = python("tools.publish")
    assert done.returncode == 0, done.stderr
    notebooks = toy / "notebooks"
    stored = (notebooks / "outputs.ipynb").read_text()
    assert not [word for word in ("papermill", str(tmp_path), '"stderr"') if word in stored]
    assert set(results.read(notebooks / "results.csv").chapter) == {"fits", "outputs", "run"}

    shutil.copy(root / "notebooks" / "conftest.py", notebooks)
    nbval = ["pytest", "--nbval", "--nbval-current-env", notebooks / "fits.ipynb"]
    assert python(*nbval, notebooks / "outputs.ipynb").returncode == 0
    library = toy / "toyfits.py"
    library.write_text(library.read_text().replace("0.5 + k", "0.5 - k"))
    flipped = python(*nbval)
    assert flipped.returncode == 1
    assert "value is 0.375, stored 0.625" in flipped.stdout


def test_plain_papermill_refuses_a_misspelt_parameter(toy, python):
    assert python("jupytext", "--to", "ipynb", toy / "notebooks/fits.py").returncode == 0
    done = python("papermill", toy / "notebooks/fits.ipynb", "out.ipynb", "-p", "epsilonn", 1)
    assert done.returncode != 0
    assert "Did you mean epsilon?" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-p epsilonn 1", "Did you mean epsilon?"),
        ("--only survivl", "Did you mean survival?"),
        ("-p data nowhere", "does not exist"),
        ("-p data .", "inside the data folder"),
        ("-p data toy --scheduler tcp://cluster.invalid:8786", "nor encrypted"),
        ("--out mine", "would be replaced"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.setattr(Run, "execute", lambda *_: pytest.fail("a chapter was started"))
    (tmp_path / "mine" / "book").mkdir(parents=True)
    before = set(tmp_path.rglob("*"))
    done = CliRunner().invoke(app, ["run", *arguments.split()])
    assert done.exit_code == 1
    assert cause in done.stderr
    assert set(tmp_path.rglob("*")) == before


def test_one_folder_takes_one_run_at_a_time(tmp_path):
    with Run(Parameters(), tmp_path / "run").opened():
        done = CliRunner().invoke(app, ["run", "--out", "run"])
    assert "Another run is using" in done.stderr
