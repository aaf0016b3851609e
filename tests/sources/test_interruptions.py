"""A reading that is stopped leaves no patient data behind, and raises Python's own exceptions."""

import os
import signal
import subprocess
import sys

import pyarrow as pa
import pytest

from ehrprep.files.frames import read_frame

TABLE = "Title\ntime,event\n1,0\n2,1\n"  # The title makes the reader copy the file.
# Once the data are in the scratch folder, the reader runs a query that does not end.
STALLED = """
import signal, sys, threading
from ehrprep.files import frames, scans, spellings
from ehrprep.formats import reading

def stall(db, *_):
    threading.Timer(0.2, print, ["reading"], {"flush": True}).start()
    db.execute("SELECT sum(i % 7) FROM range(10000000000000) AS numbers(i)")

signal.signal(signal.SIGINT, signal.default_int_handler)
scans.Scan.finish = lambda scan: stall(scan.db)
spellings.read = stall
try:
    (frames.read_frame if sys.argv[1].endswith(".csv") else reading.read)(sys.argv[1])
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.fixture
def table(tmp_path):
    (tmp_path / "cohort.csv").write_text(TABLE)
    return tmp_path / "cohort.csv"


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    return tmp_path / "temporary"


@pytest.fixture
def start_reading(temporary):
    started = []

    def start(path):
        command = [sys.executable, "-c", STALLED, str(path)]
        environment = os.environ | {"TMPDIR": str(temporary)}
        started.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE))
        assert started[-1].stdout.readline() == b"reading\n"
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("kind", ["table", "folder"])
@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGTERM, -signal.SIGTERM), (signal.SIGINT, 130)]
)
def test_a_signal_leaves_nothing(start_reading, temporary, table, plain, write, kind, stop, status):
    process = start_reading(table if kind == "table" else write(plain))
    assert list(temporary.iterdir())
    process.send_signal(stop)
    assert process.wait(30) == status
    assert not list(temporary.iterdir())


def test_the_next_run_sweeps_up_after_a_dead_process_only(start_reading, temporary, table):
    process = start_reading(table)
    read_frame(table)
    assert list(temporary.rglob("*.csv"))
    process.kill()
    process.wait()
    read_frame(table)
    assert not list(temporary.iterdir())


def test_duckdb_without_memory_raises_a_memory_error(table, monkeypatch):
    def exhaust(db, *_):
        db.execute("SET memory_limit = '20MB'; SELECT list(i) FROM range(100000000) AS t(i)")

    monkeypatch.setattr("ehrprep.files.spellings.read", exhaust)
    with pytest.raises(MemoryError):
        read_frame(table)


def test_arrow_without_memory_is_not_a_damaged_file(tmp_path, monkeypatch):
    def exhaust(file):
        raise pa.ArrowMemoryError("malloc failed")

    pa.table({"time": [1]}).to_pandas().to_parquet(tmp_path / "cohort.parquet")
    monkeypatch.setattr("pyarrow.parquet.ParquetFile.read", exhaust)
    with pytest.raises(MemoryError):
        read_frame(tmp_path / "cohort.parquet")
