"""From a file to the two files written, a copy tells nothing of one patient but through noise."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from ehrstudy import DeepSurvival
from ehrstudy.privacy import Ledger
from ehrstudy.privacy.sums import Sums
from ehrstudy.synthesis import synthesize

pytestmark = pytest.mark.usefixtures("hasty")
# Each comes first in the file, where a reader might take a column's type or spelling from it.
NEIGHBOURS = {
    "other spellings": ["A,61.123456,-0.0,ACUTE,1,2003,0.5,RELAPSE"],
    "words and extremes": ["A,old,1e300,=A1,maybe,-7,1e15,Died"],
    "many rows": [f"A,{age},,Only hers,True,2009,{age},Relapse" for age in range(1, 400)],
}


@pytest.fixture
def replayed(monkeypatch):
    """Make every later copy draw the noisy values of the first. Returns each one's exact sums."""
    drawn, sums, release, common, fit = {}, {}, Ledger.release, Ledger.common, DeepSurvival._fit

    def replay_release(ledger, name, records, clip, noise):
        records = np.vstack([*records]) if isinstance(records, Iterator) else records
        sums[name] = release(Ledger(False), name, records, clip, 0.0), clip
        return drawn.setdefault(name, release(ledger, name, records, clip, noise)).copy()

    def replay_common(ledger, name, blocks, clip, noise, most):
        with monkeypatch.context() as patch:
            patch.setattr(Ledger, "release", release)
            exact = common(Ledger(False), name, blocks, clip, 1e-9, most)
            passed = drawn.setdefault(name, common(ledger, name, blocks, clip, noise, most))
        counts = [each.reindex(names.index) for each, names in zip(exact, passed, strict=True)]
        sums[name] = np.concatenate(counts), clip
        return passed

    def replay_fit(model, design, given):
        """DP-SGD has its own such test. Here it must get one row a patient, and the same inputs."""
        assert design.rows == len(design.patients)
        values, _, codes = design.read_inputs(np.arange(design.rows)[-1000:], True)
        inputs = np.nan_to_num(values).tobytes(), codes.toarray().tobytes()
        assert inputs == drawn.setdefault("inputs", inputs)
        return drawn.setdefault("weights", fit(model, design, given))

    monkeypatch.setattr(Ledger, "release", replay_release)
    monkeypatch.setattr(Ledger, "common", replay_common)
    monkeypatch.setattr(DeepSurvival, "_fit", replay_fit)
    return sums


def test_one_patient_more_changes_only_the_noisy_values(
    invented, question, run, replayed, tmp_path
):
    table = invented(3000)
    table.loc[:99, "ward"] = "Day case"  # which only the second look at the spellings names
    header, *lines = table.to_csv(index=False).splitlines()

    def written(name, added):
        file, out = tmp_path / "table.csv", tmp_path / name / "copy.csv"
        file.write_text("\n".join([header, *added, *lines]))
        done = run(file, out=out, epsilon=2, rows=300, ledger=tmp_path / f"{name}.json", **question)
        assert done.exit_code == 0, done.output
        said = [line for line in done.output.splitlines() if name not in line]
        return out.read_text(), out.with_suffix(".privacy.md").read_text(), said

    first, sums = written("without", []), dict(replayed)
    assert {"life table", "histogram of each predictor", "spellings of rarer levels"} < set(sums)
    for name, added in NEIGHBOURS.items():
        assert written(name, added) == first, name
        moved = {it: np.linalg.norm(replayed[it][0] - total) for it, (total, _) in sums.items()}
        assert moved["life table"] == 1
        for statistic, (_, clip) in sums.items():
            assert moved[statistic] <= clip * (1 + 1e-6), (name, statistic)


CANARIES, ROWS_EACH = 80, 90


def audit(table, tmp_path, epsilon=1, **asked):
    """For each trace, the epsilon that an attacker's guesses at the planted canaries refute.

    A canary has many rows, with a ward of her own, a tag that the schema lists, and a huge value.
    Under epsilon-DP a guess is right with a chance of at most expit(epsilon), but for delta.
    """
    number = np.arange(CANARIES)
    planted = np.random.default_rng(0).permutation(CANARIES) < CANARIES / 2
    canaries = table[:CANARIES].assign(
        mrn=[f"canary {it}" for it in number],
        ward=[f"Ward of {it}" for it in number],
        tag=[f"tag {it}" for it in number],
        age=1000 * (number + 1),
    )
    marked = pd.concat([table.assign(tag="none"), *[canaries[planted]] * ROWS_EACH])
    if "id" not in asked:
        marked = marked.drop(columns="mrn")
    marked.to_csv(tmp_path / "table.csv", index=False)
    schema = {"tag": {"levels": ["none", *canaries.tag]}, "ward": "category"}
    question = dict(time="days", event="status", outcome="relapse", competing="died", schema=schema)
    synthesize(tmp_path / "table.csv", epsilon, 8000, **question, **asked).save(
        tmp_path / "copy.csv"
    )

    copy = pd.read_csv(tmp_path / "copy.csv")
    text = (tmp_path / "copy.csv").read_text() + (tmp_path / "copy.privacy.md").read_text()
    scores = {
        "ward": np.array([f"{ward}," in text for ward in canaries.ward]),
        "tag": copy.tag.value_counts().reindex(canaries.tag, fill_value=0).to_numpy(),
        "value": -np.abs(copy.age.to_numpy()[:, None] - canaries.age.to_numpy()).min(axis=0),
    }
    bounds = {}
    for trace, score in scores.items():
        guessed_in = stats.rankdata(score, "ordinal") > CANARIES / 2
        right = (guessed_in == planted).sum()
        bounds[trace] = special.logit(stats.beta.ppf(0.001, right, CANARIES - right + 1))
    return bounds


def test_canaries_do_not_refute_epsilon(invented, tmp_path):
    assert max(audit(invented(2000), tmp_path, id="mrn").values()) < 1


def test_the_audit_catches_a_guarantee_for_rows_and_not_patients(invented, tmp_path):
    assert audit(invented(2000), tmp_path, epsilon=2)["ward"] > 1


def test_the_audit_catches_too_little_noise(invented, tmp_path, monkeypatch):
    def tally(sums, name, bins, width, share, honest=Sums.tally):
        counts, noise = honest(sums, name, bins, width, share)
        if name == "histogram of each predictor":
            return np.asarray(honest(Sums(), name, bins, width, share)[0]) + 1e-6 * counts, 0.01
        return counts, noise

    monkeypatch.setattr(Sums, "tally", tally)
    assert audit(invented(2000), tmp_path, id="mrn")["tag"] > 1
