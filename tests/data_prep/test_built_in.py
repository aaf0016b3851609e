import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest

from ehrprep import sources, splits
from ehrprep.errors import DataError
from ehrprep.months import monthly_rows
from ehrprep.presets import windows
from ehrprep.sources import downloads, physionet


@pytest.fixture
def data(tmp_path, monkeypatch):
    """An empty data folder and cache."""
    monkeypatch.setenv("EHRSTUDY_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(downloads.pooch, "os_cache", lambda name: tmp_path / "cache")
    return tmp_path / "data"


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A folder, and the URL at which a loopback server offers it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    served = tmp_path / "served"
    served.mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=served)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield served, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def write_challenge(folder):
    """Two made-up stays a set, in the challenge's format. Returns the files' checksums."""
    for first, letter in zip((10, 20, 30), "abc", strict=True):
        with tarfile.open(folder / f"set-{letter}.tar.gz", "w:gz") as tar:
            for record in (first, first + 1):
                text = (
                    f"Time,Parameter,Value\n00:00,RecordID,{record}\n00:00,Age,64\n00:00,Gender,1\n"
                    "00:00,Height,-1\n00:00,ICUType,3\n01:59,HR,105\n02:00,,5\n20:00,MechVent,1\n"
                    "48:00,HR,30\n"
                ).encode()
                member = tarfile.TarInfo(f"set-{letter}/{record}.txt")
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text))
        (folder / f"Outcomes-{letter}.txt").write_text(
            "RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death\n"
            f"{first},1,1,-1,-1,0\n{first + 1},9,9,8,8,1\n"
        )
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}


def test_a_source_is_downloaded_once_and_judged_by_its_content(data, host, monkeypatch):
    served, url = host
    monkeypatch.setattr(physionet, "URL", url)
    monkeypatch.setattr(physionet, "CHECKSUMS", write_challenge(served))
    records = sources.load("physionet2012")
    assert not records.public
    assert records.discarded[["reason", "events"]].values.tolist() == [["no code", 6]]
    made = windows(records, "mortality")
    assert list(made.label) == [0, 1] * 3
    assert list(made.hours[:48, made.variables.index("heart_rate")]) == [0] + [1] * 47
    assert list(splits.holdout(made.patients).test) == [False] * 4 + [True] * 2

    for file in served.iterdir():
        file.unlink()
    assert sources.load("physionet2012").fingerprint == records.fingerprint
    archive = data / "physionet2012" / "set-b.tar.gz"
    archive.write_bytes(archive.read_bytes()[:150])
    with pytest.raises(DataError, match=r"set-b\.tar\.gz"):
        sources.load("physionet2012")


def test_a_wrong_checksum_leaves_no_file(data, host):
    served, url = host
    (served / "table.txt").write_text("changed")
    with pytest.raises(DataError, match="checksum is wrong"):
        downloads.fetch("source", url + "table.txt", "0" * 64)
    assert not list((data / "source").iterdir())


def test_a_failed_download_names_the_url_and_the_folder(data, host):
    url = host[1] + "absent.txt"
    with pytest.raises(DataError) as error:
        downloads.fetch("source", url, None)
    assert url in str(error.value)
    assert str(data / "source") in str(error.value)


def test_parsing_is_cached_by_content(data, tmp_path):
    calls = []

    def parse(file):
        calls.append(file)
        return pd.read_csv(file)

    file = tmp_path / "table.csv"
    for value in (1, 1, 2):
        file.write_text(f"x\n{value}\n")
        assert list(downloads.parsed(parse, [file]).x) == [value]
    assert len(calls) == 2


def test_an_unknown_source_is_refused():
    with pytest.raises(DataError, match="Choose from nafld"):
        sources.load("nafl")


def test_the_nafld_cohort():
    records = sources.load("nafld")
    months = monthly_rows(records)
    assert records.public
    assert (len(months.patients), months.event[months.headline].sum()) == (15_920, 657)
    assert not months.month[months.headline].any()
    assert set(months.variables.name) == {"systolic_bp", "smoker", "hdl", "fib4"}


@pytest.mark.open_data
def test_the_nhanes_cohorts():
    records = sources.load("nhanes")
    months, made = monthly_rows(records), windows(records, "mortality")
    assert records.public
    assert (len(months.patients), months.event.sum()) == (31_401, 748)
    assert len(made.patients) == 47_056
    races = records.patients.race.value_counts()
    assert list(races[["White", "Black", "Hispanic"]]) == [21_173, 9_816, 12_248]
    assert list(splits.by_period(made.patients)) == list(range(2001, 2017, 2))
    # The code for death from heart disease must not be a feature of those who die of it.
    ischaemia = list(months.codes.name).index("cardiac_ischaemia")
    assert months.snapshot(months.headline).codes[:, ischaemia].nnz == 0


@pytest.mark.open_data
def test_the_physionet_cohorts():
    records = sources.load("physionet2012")
    made = windows(records, "mortality")
    assert records.public
    assert [made.label[side].sum() for side in splits.holdout(made.patients)] == [554, 568, 585]
    assert len(windows(records, "long_stay").patients) == 12_000 - 167
    assert np.isfinite(made.hours).all()
