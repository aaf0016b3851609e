"""Lets a test pause any process of a run half way through a write, or as the book is built."""

import os
import sys
import time
from pathlib import Path

SWITCHES = Path(os.environ["TOY_SWITCHES"])
replace = os.replace


def pause(point, before=lambda: None):
    if (SWITCHES / f"pause-{point}").exists():
        before()
        (SWITCHES / "paused").touch()
        time.sleep(600)


def replace_or_pause(source, target, **options):
    pause(Path(target).parent.name, lambda: os.truncate(source, os.path.getsize(source) // 2))
    replace(source, target, **options)


os.replace = replace_or_pause
if "jupyter_book" in " ".join(sys.orig_argv):
    pause("book")
