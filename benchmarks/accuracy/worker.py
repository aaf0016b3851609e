"""Runs in a contender's environment: replaces a file of jobs with their answers."""

import pickle
import pkgutil
import sys
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    function, file = pkgutil.resolve_name(f"benchmarks.{sys.argv[1]}"), Path(sys.argv[2])
    answers = [np.asarray(function(**job)).tolist() for job in pickle.loads(file.read_bytes())]
    file.write_bytes(pickle.dumps(answers))
