"""The examples of the README and the manual run as printed, each page in an empty folder.

Blocks marked `python` or `sh` are executed. Those marked `bash` hold placeholders or whole runs.
"""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from ehrstudy.cli import app

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.S | re.M)
WRITTEN = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [page for page in WRITTEN if BLOCK.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec", dont_inherit=True), namespace)
            continue
        commands = code.replace("\\\n", " ").splitlines()
        for program, *arguments in (shlex.split(line, comments=True) for line in commands):
            if program == "python":
                runpy.run_module(arguments[1], run_name="__main__")
                continue
            done = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert (program, done.exit_code) == ("ehrstudy", 0), done.output
            assert (
                "--out" not in arguments or Path(arguments[arguments.index("--out") + 1]).exists()
            )
