"""Run the README's first example, and store a picture of its validation report."""

import io
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from ehrstudy.book_files import SOURCE
from tools.readme import README

PICTURE = SOURCE / "_static" / "report.png"
WIDTH, MARGIN = 760, 16  # pixels


def run_example(folder: Path) -> Path:
    """Execute the README's first block of commands in ``folder``. Returns the report's path."""
    block = re.findall(r"(?ms)^```sh\n(.*?)^```", README.read_text("utf-8"))[0]
    for line in block.splitlines():
        program, *arguments = shlex.split(line, comments=True)
        module = [] if program == "python" else ["-m", program]
        subprocess.run([sys.executable, *module, *arguments], cwd=folder, check=True)
    return folder / "validation" / "report.html"


def photograph(report: Path) -> Image.Image:
    """The report's answer beside its calibration plot, in few enough colours for a small file."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": WIDTH})
        page.goto(report.as_uri())
        parts = page.locator(".answer"), page.locator("figure", has_text="Calibration, with").first
        answer, plot = (Image.open(io.BytesIO(part.screenshot())) for part in parts)
    size = answer.width + MARGIN + plot.width, max(answer.height, plot.height)
    picture = Image.new("RGB", size, "white")
    picture.paste(answer)
    picture.paste(plot, (answer.width + MARGIN, (picture.height - plot.height) // 2))
    return picture.quantize(128, Image.Quantize.MAXCOVERAGE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        photograph(run_example(Path(folder))).save(PICTURE, optimize=True)
