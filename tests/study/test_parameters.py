import subprocess
import sys

import pytest

from ehrstudy.errors import StudyError
from ehrstudy.parameters import Parameters
from ehrstudy.parameters.reading import read
from ehrstudy.study import Study
from tools.parameters import tables


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_problem_is_listed_with_a_suggestion():
    with pytest.raises(StudyError, match=r"(?s)seeds: .*epsilonn: .*Did you mean epsilon\?"):
        read("quick", [("epsilonn", "1"), ("seeds", "0")])


@pytest.mark.parametrize("text", ["false", "False", "no", "0"])
def test_false_is_false(text):
    assert read(None, [("private", text)]).private is False
    namespace = {"private": text}
    assert Study.open("toy", namespace).params.private is False
    assert namespace == {"private": text}


@pytest.mark.parametrize("text", ["0410,410.10", "[0410, 410.10]", '["0410", "410.10"]'])
def test_codes_keep_their_zeros(text, tmp_path):
    (tmp_path / "p.yml").write_text("outcome: [0410, 410.10]\ndelta: 1e-6\n")
    assert read("p.yml").delta == 1e-6
    for parameters in (read("p.yml"), read(None, [("outcome", text)])):
        assert list(parameters.outcome) == ["0410", "410.10"]


@pytest.mark.parametrize("word", ["death", "0410"])
def test_one_word_is_a_list(word):
    assert read(None, [("outcome", word)]).outcome == [word]
    assert Parameters(outcome=word).outcome == [word]


@pytest.mark.parametrize("outcome", [410, [264]])
def test_a_code_that_papermill_made_a_number_is_refused(outcome):
    with pytest.raises(StudyError, match="outcome: write codes as quoted text"):
        Study.open("toy", {"outcome": outcome})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("seed: 1\nseed: 2", "seed is given twice"),
        ("- seed", "name: value"),
        ("seed: [", "not valid YAML"),
        ("epsilon: nan", "epsilon"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, content, cause):
    (tmp_path / "p.yml").write_text(content)
    with pytest.raises(StudyError, match=cause):
        read("p.yml")


def test_packaged_files_are_found_by_name(root):
    assert read("published") == Parameters()
    for name in ("quick", "mimic", "hospital"):
        assert read(name) == read(str(root / "params" / f"{name}.yml"))
    with pytest.raises(StudyError, match="Did you mean quick"):
        read("quik")


def test_a_notebook_can_open_its_study_again_after_other_cells():
    namespace = {"seed": 1}
    namespace |= {"study": Study.open("toy", namespace), "risks": [0.1], "seed": 2}
    assert Study.open("toy", namespace).params.seed == 2


def test_the_manual_lists_every_parameter_with_its_default(root):
    assert tables() in (root / "docs" / "parameters.md").read_text(), "run: make parameters"


def test_the_study_and_the_command_start_without_tensorflow():
    code = "import sys, ehrstudy.study, ehrstudy.cli, ehrstudy.study.runner.run, ehrprep.check\n"
    code += "sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_no_two_sections_declare_one_name():
    names = [name for section in Parameters.__bases__ for name in section.model_fields]
    assert sorted(names) == sorted(Parameters.model_fields)
