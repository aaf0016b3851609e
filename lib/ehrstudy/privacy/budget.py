"""What a data set has spent, in a ledger file that outlives every run."""

import contextlib
import hashlib
import math
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar, Token
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import click
from filelock import FileLock
from pydantic import BaseModel, ConfigDict, ValidationError

from ehrprep.cohorts.cohort import Cohort
from ehrprep.errors import DataError
from ehrprep.records import Records
from ehrstudy.errors import StudyError
from ehrstudy.privacy import accounting
from ehrstudy.privacy.accounting import DELTA, Charge, Statement
from ehrstudy.privacy.ledger import Ledger
from ehrstudy.privacy.statement import rounded_up
from ehrstudy.privacy.sums import Sums
from ehrstudy.writing import write_atomically

State = Literal["reserved", "finished", "stopped"]
FOLDER = "EHRSTUDY_LEDGERS"  # the variable that moves the default ledgers

_BLANK: dict[str, Any] = {"name": "", "clip": 1.0, "threshold": None}  # no total needs them
_CHOSEN: ContextVar["Budget | None"] = ContextVar("budget", default=None)
_GATHERED: ContextVar[list[Ledger] | None] = ContextVar("ledgers", default=None)


class OverBudget(StudyError):
    """A private fit or evaluation would pass the budget. It has read nobody."""


class Plan(NamedTuple):
    """What is about to be spent: a target ``epsilon``, or else a ``noise`` for some ``epochs``."""

    what: str
    epsilon: float | None
    delta: float | None = None
    noise: float = 0.0
    epochs: float = 1.0

    @classmethod
    def of(cls, model: Any) -> Self:
        """The plan of a private estimator."""
        asked = getattr(model, "recipe", None) or model
        level = (asked.noise, asked.epochs) if asked.epsilon is None else ()
        return cls(f"fit of {model.name}", asked.epsilon, asked.delta, *level)

    def reserved(self) -> "LedgerEntry":
        """The whole target as one Gaussian mechanism; without one, each epoch as a full batch."""
        epsilon, delta = 1.0 if self.epsilon is None else self.epsilon, self.delta or DELTA
        if not 0 < epsilon < math.inf:
            raise DataError(f"Epsilon must be a positive number, not {epsilon}.")
        whole = accounting.gaussian_noise(epsilon, delta)
        charges: tuple[Charge, ...] = (Charge("", whole),)
        if self.epsilon is None:
            charges += (Charge("", self.noise, steps=math.ceil(self.epochs)),)
        return LedgerEntry(
            what=self.what, day=date.today(), state="reserved", delta=delta, charges=charges
        )


class LedgerEntry(BaseModel):
    """One fit or evaluation. Its charges have no names, which might be those of columns."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    what: str
    day: date
    state: State
    delta: float
    charges: tuple[Charge, ...]


class _File(BaseModel):
    """A ledger's content. Format 1 is the same, but never has a ``budget``."""

    ehrstudy_ledger: Literal[1, 2]
    entries: dict[str, LedgerEntry]
    checksum: str
    budget: float | None = None

    def digest(self) -> str:
        content = self.model_dump_json(exclude={"checksum"}, exclude_defaults=True)
        return hashlib.sha256(content.encode()).hexdigest()


class Budget:
    """The ledger of the privacy that a data set has spent, with an optional limit on the total.

    Every private fit and evaluation inside a ``with Budget(...):`` block is recorded in it::

        with Budget("cohort.ledger.json", epsilon=3) as budget:
            Classifier("lr", epsilon=1).fit(train)
        budget.spent().epsilon

    Args:
        ledger: The ledger's file. None means the default file that the commands keep for ``data``.
        epsilon: The budget. Anything that would take the total above it raises `OverBudget`. None
            keeps the budget that the ledger already has, and infinity removes it.
        data: The path of a table or a folder, which chooses the default ledger. All data without a
            path share one default ledger.
        say: A function that is given the total, as text, after each entry. By default the total is
            printed to standard error.
    """

    def __init__(
        self,
        ledger: str | Path | None = None,
        epsilon: float | None = None,
        data: str | Path | None = None,
        say: Callable[[str], object] = lambda total: print(total, file=sys.stderr),
    ) -> None:
        if epsilon is not None and not epsilon >= 0:
            raise DataError(f"A budget is an epsilon of zero or more, not {epsilon}.")
        place = data and Path(data).expanduser().resolve()
        name = hashlib.sha256(bytes(place)).hexdigest()[:16] if place else "unnamed"
        folder = os.environ.get(FOLDER) or Path(click.get_app_dir("ehrstudy"), "ledgers")
        self.ledger = Path(ledger or Path(folder, f"{name}.json")).expanduser().resolve()
        self.epsilon, self.say, self._tokens = epsilon, say, list[Token[Any]]()
        if ledger and place and self.ledger.is_relative_to(place):
            raise StudyError("Keep the ledger outside the data, which are never written to.")

    def __enter__(self) -> Self:
        self._tokens.append(_CHOSEN.set(self))
        return self

    def __exit__(self, *error: object) -> None:
        _CHOSEN.reset(self._tokens.pop())

    @classmethod
    def current(cls, data: Any = None) -> "Budget":
        """That of the enclosing ``with``, or else the default for ``data``."""
        path = data if isinstance(data, str | Path) else None
        if isinstance(data, Cohort | Records):
            path = data.source
        return _CHOSEN.get() or cls(data=path)

    def entries(self) -> dict[str, LedgerEntry]:
        """The ledger's entries, oldest first. A damaged file raises an error."""
        return self._read().entries

    def limit(self) -> float | None:
        """The budget in force: the one given here, or else the one that the ledger keeps."""
        limit = self._read().budget if self.epsilon is None else self.epsilon
        return None if limit == math.inf else limit

    def _read(self) -> _File:
        content = self.ledger.read_bytes() if self.ledger.is_file() else b""
        with contextlib.suppress(ValidationError):
            if not (content or (self.ledger.exists() and not self.ledger.is_file())):
                return _File(ehrstudy_ledger=2, entries={}, checksum="")
            if (file := _File.model_validate_json(content)).checksum == file.digest():
                return file
        raise StudyError(
            f"{self.ledger} is not a ledger, or is damaged, and was left as it is. Restore it from "
            "a backup: a new ledger would forget what these patients have spent."
        )

    def spent(self) -> Statement:
        """The guarantee of all the entries together, for a patient who is in every one."""
        return _total(self.entries().values())

    def __str__(self) -> str:
        entries = self.entries().values()
        total, waiting = _total(entries), sum(each.state == "reserved" for each in entries)
        unfinished = f" ({waiting:,} unfinished)" if waiting else ""
        limit = "" if self.limit() is None else f" of a budget of {self.limit():g}"
        return (
            f"Total spent: epsilon {rounded_up(total.epsilon)}{limit} at delta "
            f"{total.delta:.2g}, in {len(entries):,} {'entry' if len(entries) == 1 else 'entries'}"
            f"{unfinished}.\nLedger: {self.ledger}"
        )

    @contextlib.contextmanager
    def entry(self, plan: Plan) -> Iterator[list[Ledger]]:
        """Reserve ``plan``, and at the end enter what the ledgers put in this list have spent.

        Inside another entry, or a job of a grid, it is that one's list.
        """
        if (outer := _GATHERED.get()) is not None:
            yield outer
            return
        self.announce()
        self.reserve(key := uuid.uuid4().hex, plan)
        with gathered() as ledgers:
            try:
                yield ledgers
            except Exception as error:
                self.settle(key, Settlement.of(ledgers, error))
                raise
        self.settle(key, Settlement.of(ledgers))
        self.say(str(self))

    def announce(self) -> None:
        """Say if the ledger is new, or its budget is about to change."""
        stored = self._read()
        if not stored.checksum:
            self.say(
                f"Starting a new ledger: {self.ledger}\nIf these patients were used before under "
                "another path, name that ledger instead."
            )
        elif stored.budget not in (None, self.limit()):
            self.say(f"The ledger's budget changes from {stored.budget:g} to {self.epsilon:g}.")

    def require(self, plans: Iterable[Plan]) -> None:
        """Raise `OverBudget` unless all these fit in what is left."""
        if not (plans := list(plans)):
            return
        with self._held():  # which stores a new budget, even if it then refuses
            pass
        self._check(plans)

    def _check(self, plans: list[Plan]) -> None:
        if (limit := self.limit()) is None:
            return
        if without_target := [plan.what for plan in plans if plan.epsilon is None]:
            raise OverBudget(
                f"A {without_target[0]} at a set noise multiplier cannot be held to a budget, "
                "since its epsilon is known only afterwards. Fit at a target epsilon instead."
            )
        after = _total([*self.entries().values(), *(plan.reserved() for plan in plans)]).epsilon
        if after > limit:
            asked = f"{len(plans)} fits" if len(plans) > 1 else plans[0].what
            raise OverBudget(
                f"Refused: the {asked} would bring the total to epsilon {rounded_up(after)}, "
                f"which is past the budget. The ledger keeps its budget until you give a new one."
                f"\n{self}"
            )

    def reserve(self, key: str, plan: Plan) -> None:
        """Check and enter, as one step among all processes. A fit without noise has no entry."""
        reserved = plan.reserved()
        self.require([plan])
        with self._held() as entries:
            self._check([plan])
            if all(charge.noise for charge in reserved.charges):
                entries[key] = reserved

    def settle(self, key: str, outcome: "Settlement") -> None:
        """Replace a reservation with what was spent. After a crash it stays as it is."""
        with self._held() as entries:
            if key in entries and not outcome.charges:
                del entries[key]
            elif key in entries and outcome.state != "reserved":
                entries[key] = entries[key].model_copy(update=outcome._asdict())

    def add(self, statements: Mapping[str, Statement]) -> None:
        """Enter fits that are already made, unless they are here, or guarantee nothing."""
        if new := {key: each for key, each in statements.items() if each.guarantees}:
            with self._held() as entries:
                for key in sorted(new.keys() - entries.keys()):
                    made = Settlement.of([new[key]])._asdict()
                    entries[key] = LedgerEntry(what="earlier fit", day=date.today(), **made)

    @contextlib.contextmanager
    def _held(self) -> Iterator[dict[str, LedgerEntry]]:
        self.entries()  # so that no lock is left beside a file that is not ours
        try:
            self.ledger.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{self.ledger}.lock"):
                before, limit = self._read(), self.limit()
                yield (entries := dict(before.entries))
                if entries != before.entries or limit != before.budget:
                    file = _File(ehrstudy_ledger=2, entries=entries, checksum="", budget=limit)
                    file.checksum = file.digest()
                    content = file.model_dump_json(indent=1, exclude_defaults=True)
                    write_atomically(self.ledger, f"{content}\n".encode())
        except OSError as error:
            raise StudyError(
                f"The ledger {self.ledger} cannot be written ({error.strerror}). "
                "Name another with --ledger."
            ) from error


class Settlement(NamedTuple):
    """How a fit or an evaluation ended, and what it had spent by then."""

    state: State
    delta: float
    charges: tuple[Charge, ...]

    @classmethod
    def of(cls, ledgers: list[Any], error: Exception | None = None) -> Self:
        """A refusal on noisy counts has spent those alone. Any other ``error`` is a crash."""
        state: State = "finished"
        if error:
            state = "stopped" if isinstance(error, DataError) else "reserved"
        charges = (replace(charge, **_BLANK) for ledger in ledgers for charge in ledger.charges)
        return cls(state, min((each.delta for each in ledgers), default=DELTA), tuple(charges))


@contextlib.contextmanager
def gathered() -> Iterator[list[Ledger]]:
    """The ledgers of the fits made inside, which the caller has undertaken to enter."""
    token = _GATHERED.set(ledgers := list[Ledger]())
    try:
        yield ledgers
    finally:
        _GATHERED.reset(token)


@contextlib.contextmanager
def summing(data: Any, plan: Plan | None, seed: int | None, ledger: Any = None) -> Iterator[Sums]:
    """The sums of one fit or report. Private ones go in the ledger, unless the data are public."""
    if isinstance(ledger, str | Path):
        raise DataError("To name a ledger's file, fit inside `with Budget(FILE):`.")
    if plan is None:
        yield Sums()
        return
    is_public = getattr(data, "public", False) is True
    ledger = ledger or Ledger(is_public, seed, plan.delta, plan.epsilon)
    entry: Any = contextlib.nullcontext([]) if is_public else None
    with entry or Budget.current(data).entry(plan) as ledgers:
        ledgers.append(ledger)
        # A fit at a set noise multiplier has no target, so its sums take their shares of 1.
        yield Sums(None, ledger, 1.0 if plan.epsilon is None else plan.epsilon)


def spends(model: Any, data: Any) -> bool:
    """Whether a fit belongs in a ledger. Public data have seeded noise, and nothing to spend."""
    return getattr(model, "private", False) is True and getattr(data, "public", False) is not True


def _total(entries: Iterable[LedgerEntry]) -> Statement:
    """At one delta, whatever each entry chose, so that no later entry reprices an earlier one."""
    return accounting.at_usual_delta([charge for entry in entries for charge in entry.charges])
