"""Python runs this file at start-up in each process that a test starts.

NOISE_SEED seeds the keys of its private fits. With PLOTTED, a kernel saves in that folder what it
plots from a user's records.
"""

import os
import random
import secrets
import sys
import uuid
from pathlib import Path

if seed := os.environ.get("NOISE_SEED"):
    secrets.token_bytes = random.Random(seed).randbytes

if "PLOTTED" in os.environ and "ipykernel_launcher" in sys.orig_argv:
    import cloudpickle

    from ehrstudy import plots
    from ehrstudy.study import display

    show_figure = display.show_figure

    def save_and_show(figure, caption, alt):
        if plots.DATASETS["own"] in caption:
            groups = []
            if caption.startswith("Observed risk"):  # the chapter has just drawn this evaluation
                found = sys.modules["__main__"].found
                groups = [(found.survival.duration, found.survival.event, found.risks[0])]
            content = cloudpickle.dumps((caption, figure, groups))
            Path(os.environ["PLOTTED"], uuid.uuid4().hex).write_bytes(content)
        show_figure(figure, caption, alt)

    display.show_figure = save_and_show
