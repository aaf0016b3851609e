import importlib
import json
import os
import subprocess
import sys
import time

import dask
import pytest
from distributed import Client, Security

from ehrstudy.parameters import Parameters
from ehrstudy.study import Study
from ehrstudy.study.session import Session

FITS = """
import os
import pathlib
from dataclasses import dataclass

import numpy as np

from toy.helper import scale


def fit(x, log=None, fail=None):
    if fail and pathlib.Path(fail).exists():
        raise RuntimeError("interrupted")
    if log:
        with open(log, "a") as file:
            file.write("called\\n")
    return scale(np.sum(x))


def draw(x, seed):
    return os.getpid(), np.random.default_rng(seed).normal(size=(3, len(x))) @ x


@dataclass
class Fitted:
    statement: object


def private(data, statement, seed):
    return Fitted(statement)
"""
HELPER = '''
from pathlib import Path


def scale(x):
    """Scale."""
    return x * int(Path(__file__).with_name("factor.txt").read_text())
'''


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """The module toy.fits of a small package that a test may edit."""
    package = tmp_path / "code" / "toy"
    package.mkdir(parents=True)
    files = {
        "__init__.py": "",
        "fits.py": FITS,
        "helper.py": HELPER,
        "other.py": "",
        "factor.txt": "2",
    }
    for name, content in files.items():
        (package / name).write_text(content)
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)
    yield importlib.import_module("toy.fits")
    for name in ("toy", "toy.fits", "toy.helper"):
        del sys.modules[name]


@pytest.fixture
def open_study(tmp_path):
    def make(run="run", workers="1", scheduler="", expected="", **parameters):
        session = Session(str(tmp_path / run), workers, scheduler, expected=expected)
        return Study("toy", Parameters(**parameters), session)

    return make


@pytest.fixture
def scheduler(toy, tmp_path, request, monkeypatch):
    """The address of a `dask scheduler` on loopback, which has one `dask worker`."""
    contact, protocol = tmp_path / "scheduler.json", getattr(request, "param", "tcp")
    options = ["--host", "127.0.0.1", "--scheduler-file", str(contact), "--no-dashboard"]
    options += ["--dashboard-address", "127.0.0.1:0", "--protocol", protocol]
    settings = certificates(tmp_path) if protocol == "tls" else {}
    monkeypatch.setenv("DASK_INTERNAL_INHERIT_CONFIG", dask.config.serialize(settings))
    roles = (["scheduler", "--port", "0"], ["worker", "--no-nanny", "--nthreads", "2"])
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *role, *options], cwd=tmp_path)
        for role in roles
    ]
    try:
        while not (contact.exists() and contact.read_text().endswith("}")):
            assert processes[0].poll() is None
            time.sleep(0.1)
        address = json.loads(contact.read_text())["address"]
        with dask.config.set(dask.config.merge(dask.config.config, settings)):
            with Client(address) as client:
                client.wait_for_workers(1, timeout=120)
            yield address, processes[1].pid
    finally:
        for process in processes:
            process.kill()
            process.wait()


def certificates(folder):
    """Dask's configuration, with one self-signed certificate for every role."""
    security, key, certificate = Security.temporary(), folder / "key.pem", folder / "cert.pem"
    key.write_text(security.tls_client_key)
    certificate.write_text(security.tls_client_cert)
    pair = {"key": str(key), "cert": str(certificate)}
    tls = {"ca-file": str(certificate), "client": pair, "scheduler": pair, "worker": pair}
    return {"distributed": {"comm": {"tls": tls}}}


@pytest.fixture
def shown(monkeypatch):
    """What a study displays, as a list of MIME bundles."""
    bundles = []
    monkeypatch.setattr(
        "ehrstudy.study.display.display", lambda bundle, **_: bundles.append(bundle)
    )
    return bundles
