"""`pool`, and the pooled evaluation that it returns."""

import html
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from ehrprep.errors import suggest
from ehrstudy import plots
from ehrstudy.errors import StudyError
from ehrstudy.pooling import forest, presentation
from ehrstudy.pooling.meta_analysis import MetaAnalysis
from ehrstudy.pooling.scores import PooledScore, pool_scores, result_rows
from ehrstudy.pooling.sites import RESULTS_FILE, Site, Sources, read_sites
from ehrstudy.report import page
from ehrstudy.report.parts import CaptionedTable
from ehrstudy.report.validation import ValidationReport
from ehrstudy.writing import claimed

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def pool(evaluations: Sources) -> "PooledEvaluation":
    """Combine one model's validations at several sites, by random-effects meta-analysis.

    It reads only the sites' scores and intervals, so it spends no privacy.

    Args:
        evaluations: Two or more results of `evaluate`, private or not, or folders that
            ``ehrstudy evaluate`` wrote. Give a mapping to name the sites. In a list, a folder's
            site takes the folder's name, and an evaluation's site is named by its position.

    Raises:
        StudyError: If the reports differ in model, question or horizons, if one is given twice, or
            if one is damaged.
    """
    sites = read_sites(evaluations)
    return PooledEvaluation(sites, pool_scores(sites))


@dataclass(frozen=True, eq=False, repr=False)
class PooledEvaluation:
    """A model's performance across sites. It displays as its findings, scores and forest plots."""

    sites: dict[str, Site]
    scores: list[PooledScore]

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows of results.csv: the pooled figures as the group ``all``, and each site's."""
        return result_rows(self.sites, self.scores)

    def score(self, metric: str, group: str = "all") -> MetaAnalysis:
        """The meta-analysis of a metric, named as in results.csv: ``auroc`` or ``auroc_at_730``."""
        analyses = {it.name: it.analysis for it in self.scores if it.group == group and it.analysis}
        if metric not in analyses:
            raise StudyError(
                f"There is no pooled {metric} for the group {group}. {suggest(metric, analyses)}"
            )
        return analyses[metric]

    def plot(self, *metrics: str) -> "Figure":
        """Forest plots of the ``metrics``; by default, of discrimination and calibration."""
        by_name = {score.name: score for score in self.scores if score.group == "all"}
        for metric in metrics:
            self.score(metric)  # refuses one that was not pooled
        chosen = [by_name[metric] for metric in metrics]
        return forest.figure(chosen or presentation.main_scores(self.scores))

    def report(self) -> ValidationReport:
        """What the page and results.csv hold."""
        opening = presentation.opening(self.sites, self.scores)
        return ValidationReport(
            opening,
            presentation.sections(self.sites, self.scores),
            self.table,
            title="Pooled validation report",
            owner_only=any(site.has_exact_counts for site in self.sites.values()),
        )

    def write(self, out: str | os.PathLike[str]) -> None:
        """Write report.html and results.csv into a folder. Only an earlier report is replaced."""
        out = Path(out).expanduser()
        self._require_room(out)
        with claimed(out, replaced=False):
            page.write(self.report(), out)

    def _require_room(self, out: Path) -> None:
        folders = [site.folder for site in self.sites.values() if site.folder]
        for folder in folders:
            holds_its_file = (folder / RESULTS_FILE).resolve().parent == out.resolve()
            if holds_its_file or out.resolve().is_relative_to(folder.resolve()):
                raise StudyError(
                    f"{out} is, or is inside, one of the reports to pool. Choose another folder "
                    "with --out."
                )
        page.require_room(out, [])

    def __repr__(self) -> str:
        findings = presentation.findings(self.sites, self.scores)
        table = presentation.summary_table(self.scores).rename_axis(None).to_string()
        return "\n".join([*findings, *presentation.privacy(self.sites), "", table])

    def _repr_html_(self) -> str:
        sentences = [
            *presentation.findings(self.sites, self.scores),
            *presentation.privacy(self.sites),
        ]
        table = CaptionedTable(presentation.summary_table(self.scores), "The pooled scores.")
        picture = plots.as_html(self.plot(), forest.alt(presentation.main_scores(self.scores)))
        paragraphs = "".join(f"<p>{html.escape(sentence)}</p>" for sentence in sentences)
        return paragraphs + table.html() + picture
