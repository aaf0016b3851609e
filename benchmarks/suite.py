"""Every case: its sizes, its peers with the settings that tuning tries, and its targets."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.harness import LIMIT, Case, Contender

_MEMORY = 4000  # MB
_PRIVATE = {  # examples in one timed fit, and the least speed-up at batch 64 and 1,024
    "lr": (200_000, 2, 2),
    "grud": (8192, 2, 3),
    "cnn": (16_384, 2, 2),
}
_FILES = "cases.steps:write_files"
_SAVED = "cases.reading:write_files"
_CHAPTERS = "preprocessing", "survival", "private_models", "influence"
_COMMANDS = "check fit private_fit predict evaluate export update pool synthesize".split()  # noqa: SIM905
_GROWING: dict[str, tuple[str, str | None, dict[str, str]]] = {  # entry, its inputs and settings
    "step_simulate": ("steps:simulate", None, {}),
    "step_read": ("steps:read", _FILES, {}),
    "step_months": ("steps:months", _FILES, {}),
    "step_windows": ("steps:hours", _FILES, {}),
    "step_survival": ("fits:survival", _FILES, {}),
    "step_baselines": ("fits:baselines", _FILES, {}),
    "step_private_survival": ("fits:private_survival", _FILES, {}),
    **{f"step_private_{name}": ("fits:private", _FILES, {"model": name}) for name in _PRIVATE},
    "step_influence": ("statistics:group_influence", None, {}),
    "step_intervals": ("statistics:intervals", None, {}),
    **{
        f"step_table_{name}": ("questions:library", None, {"model": name})
        for name in ("dsa", "cox")
    },
    "use_library": ("interfaces:library", _FILES, {}),
    **{
        f"use_{way}_{chapter}": (f"interfaces:{way}", _FILES, {"chapter": chapter})
        for way in ("papermill", "run")
        for chapter in _CHAPTERS
    },
    "use_book": ("interfaces:run", _FILES, {"chapter": "preprocessing", "book": "--book"}),
    "use_check": ("interfaces:check", _FILES, {}),
    "use_predict": ("interfaces:predict", "cases.fits:write_model", {}),
}


def suite(tiny: bool) -> list[Case]:
    """The cases in running order. With `tiny`, inputs are only large enough to show they work."""
    shrink = 20 if tiny else 1
    groups = _commands, _tables, _reading, _mimic, _private, _statistics, _survival, _growth
    return [case for group in (*groups, _studies) for case in group(shrink)]


def _private(shrink: int) -> Iterator[Case]:
    for model, (examples, *speedups) in _PRIVATE.items():
        for batch, speedup in zip((64, 1024), speedups, strict=True):
            sizes = dict(
                model=model, batch=batch, patients=21_000 // shrink, examples=examples // shrink
            )
            peers = _private_peers(model, batch)
            limit = None if model == "cnn" else Contender(LIMIT, f"peers.limits:{model}")
            name, entry = f"dp_{model}_{batch}", "cases.private:job"
            yield Case(name, entry, sizes, peers, "rows/s", speedup=speedup, limit=limit)
    sizes = dict(
        model="lr", batch=64, patients=21_000 // shrink, examples=40_000 // shrink, fits=10
    )
    peers = _private_peers("lr", 64)[:1]
    yield Case("dp_grid", "cases.private:grid", sizes, peers, "rows/s", speedup=3)


def _private_peers(model: str, batch: int) -> list[Contender]:
    def chunks(*sizes: int) -> list[int]:
        return [size for size in sizes if size <= batch]

    jax: dict[str, list] = {
        "chunk": chunks(8, 1, 2, 4, 16, 32, 64, 256),
        "devices": [2, 1],
        "kernels": ["default", "no_ynnpack", "one_thread"],
        "gather": ["chunk", "batch"],
        "generator": ["threefry2x32", "rbg"],
    }
    opacus: dict[str, list] = {
        "mode": ["hooks", "functorch"],
        "chunk": chunks(64, 32, 128, 256, 1024),
    }
    if model == "grud":
        jax["scan"] = [True, False]
    else:  # ghost clipping refuses a layer that is applied more than once
        opacus["mode"].insert(0, "ghost")
    if model == "cnn":
        opacus["unfold"] = [True, False]
    tf_privacy: dict[str, list] = {"chunk": [8, 2, 4, 16, 32, 64], "xla": [False, True]}
    return [
        Contender("jax_privacy", "peers.with_jax_privacy:job", choices=jax, keep=3),
        Contender("opacus", "peers.with_opacus:job", choices=opacus),
        Contender("tf_privacy", "peers.with_tf_privacy:job", choices=tf_privacy),
    ]


def _statistics(shrink: int) -> Iterator[Case]:
    def sizes(part: int) -> dict[str, int]:
        return dict(patients=20_000 // part, tested=2000 // part, features=7488 // part)

    ours = "cases.statistics:influence"
    peers = [
        Contender("pydvl", "peers.influence:pydvl", choices={"chunk": [4000, 1000, 20_000]}),
        Contender("dattri", "peers.influence:dattri"),
    ]
    yield Case("influence", ours, sizes(max(shrink, 3)), peers, speedup=2)
    yield Case("influence_full", ours, sizes(shrink), [], megabytes=_MEMORY)
    yield Case("influence_full_peers", ours, sizes(shrink), peers[:1], speedup=2, long=True)
    yield Case(
        "concordance",
        "cases.statistics:concordance",
        dict(rows=500_000 // shrink),
        [Contender("lifelines", "peers.with_lifelines:job")],
        tolerance=1e-12,
        speedup=5,
    )


def _survival(shrink: int) -> Iterator[Case]:
    yield Case(
        "dsa_train",
        "cases.survival:train",
        dict(patients=20_000 // shrink, features=18_503, steps=1500 // shrink),
        [Contender("pycox", "peers.with_pycox:job", choices={"fused": [True, False]})],
        "rows/s",
        speedup=5,
    )
    for configuration, seconds in ("default", 180), ("paper", 900):
        yield Case(
            f"full_size_{configuration}",
            "cases.survival:from_files",
            dict(patients=313_000 // shrink**2, configuration=configuration, steps=6000 // shrink),
            prepare="cases.survival:write_files",
            seconds=seconds,
            megabytes=_MEMORY,
            long=configuration == "paper",
        )


def _tables(shrink: int) -> Iterator[Case]:
    def peer(name: str, function: str, **settings: Any) -> list[Contender]:
        return [Contender(name, f"peers.with_tables:{function}", settings)]

    million, ours = dict(rows=10**6 // shrink**2), "cases.tables:survival"
    boosted = peer("xgboost", "xgboost", rate=0.3, depth=6, bins=64)
    yield Case("dsa_million", ours, million, boosted, tolerance=None, speedup=2, megabytes=3000)
    yield Case(
        "private_million", "cases.tables:private", million, peer("interpret", "dp_ebm"), speedup=5
    )
    yield Case("layout", "cases.tables:laid_out", million | {"layout": "plain"})
    for name in "dates", "ages", "weights":
        sizes = million | {"layout": name}
        yield Case(f"layout_{name}", "cases.tables:laid_out", sizes, growth=1.25, smaller="layout")
    eight = partial(
        Case, entry="cases.tables:cohorts", sizes={}, prepare="cases.tables:write_cohorts"
    )
    forest = peer("sksurv", "cohorts", model="forest", trees=100)
    yield eight("dsa_cohorts_first", entry="cases.tables:new_cohorts", peers=forest, speedup=2)
    yield eight("spline_cohorts", sizes={"ours": "SplineHazard"}, peers=forest, speedup=8)
    yield eight("dsa_cohorts_forest", peers=forest, speedup=2)
    yield eight(
        "dsa_cohorts_boost", peers=peer("hazardous", "cohorts", model="survival_boost"), speedup=10
    )
    for more, smaller in (
        ("", None),
        *((name, "grow") for name in ("rows", "columns", "levels", "horizons")),
    ):
        sizes = dict(rows=3000, columns=10, levels=10, horizons=3)
        sizes |= {more: 10 * sizes[more]} if more else {}
        name = f"grow_{more}" if more else "grow"
        yield Case(name, "cases.tables:growing", sizes, growth=smaller and 12, smaller=smaller)


def _commands(shrink: int) -> Iterator[Case]:
    def script(peer: str, name: str) -> list[Contender]:
        return [Contender(peer, "peers.scripts:job", {"script": name})]

    stays = partial(Case, entry="cases.commands:readmission", prepare="cases.commands:write_stays")
    for model, peers, speedup in (
        ("spline", script("sklearn", "logistic"), 2),
        ("boosting", script("lightgbm", "lightgbm"), 1),
    ):
        sizes = {"model": model}
        yield stays(f"diabetes_{model}", sizes=sizes, peers=peers, tolerance=None, speedup=speedup)

    def case(title: str, name: str, model: str = "spline", rows: int = 5000, **more: int) -> Case:
        sizes = dict(name=name, model=model, rows=max(rows // shrink, 1000), **more)
        return Case(title, "cases.commands:command", sizes, prepare="cases.commands:write_cohorts")

    for name, speedup in ("fit", 1.5), ("predict", 1):
        peers = script("lifelines", f"cox_{name}")
        yield replace(case(f"cox_{name}", name, "cox"), peers=peers, speedup=speedup)
    yield replace(case("many_levels", "fit", "dsa", 500_000, levels=100_000), megabytes=1500)
    for name in _COMMANDS:
        small = case(f"command_{name}_1x", name, "dsa" if name == "private_fit" else "spline")
        yield small
        large = replace(small, name=f"command_{name}_10x", growth=12, smaller=small.name)
        yield replace(large, sizes=small.sizes | {"rows": 10 * small.sizes["rows"]})
    wide = case("command_fit_wide", "fit", numbers=200)
    yield replace(wide, growth=12, smaller="command_fit_1x")
    yield case("command_fit_default", "fit", "dsa")


def _mimic(shrink: int) -> Iterator[Case]:
    for name, millions in ("mimic_read", 30), ("mimic_read_100m", 100):
        yield Case(
            name,
            "cases.mimic:read",
            dict(chart_rows=millions * 10**6 // shrink**2),
            [Contender("gzip -dc", "peers.with_gzip:job")],
            prepare="cases.mimic:write_files",
            speedup=0.5,
            megabytes=_MEMORY,
            long=millions == 100,
        )


def _reading(shrink: int) -> Iterator[Case]:
    def case(saved: str, entry: str = "records", rows: int = 3_000_000) -> Case:
        sizes = dict(rows=rows // shrink**2, saved=saved)
        return Case(f"read_{saved}", f"cases.reading:{entry}", sizes, prepare=_SAVED)

    peers = [Contender("duckdb", "cases.reading:bare")]
    yield replace(case("clean"), name="read_records", peers=peers, speedup=1 / 3)
    yield case("clean")
    for saved in "semicolons", "windows", "bad_cell":
        yield replace(case(saved), growth=1.5, smaller="read_clean")
    yield replace(case("table", "frame", 1_000_000), peers=peers, speedup=0.5)
    sizes, files = dict(patients=300_000 // shrink**2), "cases.questions:write_records"
    yield Case(
        "question_full", "cases.questions:readmission", sizes, prepare=files, megabytes=_MEMORY
    )


def _studies(shrink: int) -> Iterator[Case]:
    if shrink == 1:  # they have no smaller size
        whole = "cases.interfaces:study"
        yield Case("study_quick", whole, {"name": "quick"}, seconds=50)
        yield Case("study_published", whole, {"name": "published"}, seconds=1050, long=True)


def _growth(shrink: int) -> Iterator[Case]:
    patients = max(3000 // shrink, 300)
    for name, (entry, prepare, settings) in _GROWING.items():
        sizes = dict(settings, patients=patients)
        small = Case(f"{name}_1x", f"cases.{entry}", sizes, prepare=prepare)
        yield replace(small, seconds=3) if name == "step_baselines" else small
        large = replace(small, name=f"{name}_10x", sizes=dict(settings, patients=10 * patients))
        memory = 2500 if name.endswith(_CHAPTERS) and name.startswith("use_") else None
        yield replace(large, growth=12, smaller=small.name, megabytes=memory)
