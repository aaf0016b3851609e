"""A virtual environment for each peer, made on first use in the user's cache folder."""

import hashlib
import subprocess
import sys
import venv
from pathlib import Path

import pooch

_TORCH = "torch==2.13.0"
REQUIREMENTS = {
    "tf_privacy": ["tensorflow-privacy==0.9.0", "tensorflow==2.15.1", "numpy==1.26.4"],
    "opacus": ["opacus==1.6.0", _TORCH],
    "jax_privacy": ["jax-privacy==2.0.0", "jax==0.10.2"],
    "pycox": ["pycox==0.3.0", "torchtuples==0.2.2", _TORCH],
    "pydvl": ["pyDVL[influence]==0.10.0", _TORCH],
    "dattri": ["dattri==0.3.0", _TORCH],
    "lifelines": ["lifelines==0.30.3"],
    "sksurv": ["scikit-survival==0.28.0"],
    "sklearn": ["scikit-learn==1.9.1", "pandas==2.3.3"],
    "lightgbm": ["lightgbm==4.7.0", "scikit-learn==1.9.1", "pandas==2.3.3"],
    "hazardous": ["hazardous==0.2.0"],
    "xgboost": ["xgboost-cpu==3.2.0", "scikit-learn==1.9.1", "pandas==2.3.3"],
    "diffprivlib": ["diffprivlib==0.6.6", "scikit-learn==1.6.1", "pandas==2.3.3"],
    "interpret": ["interpret-core==0.7.8"],
    "dpmm": ["dpmm==0.1.9"],
    "survset": ["SurvSet==0.2.11"],
}


def python(peer: str) -> Path:
    """The interpreter that has `peer` installed. New pins get a new folder."""
    pins = hashlib.sha256(" ".join(REQUIREMENTS[peer]).encode()).hexdigest()[:8]
    folder = Path(pooch.os_cache("ehrstudy")) / "peers" / f"{peer}-{pins}"
    interpreter, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        print(f"Installing {peer} into {folder}", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        install = ["-m", "pip", "install", "-qq", *REQUIREMENTS[peer]]
        subprocess.run([interpreter, *install], check=True)
        ready.touch()
    return interpreter
