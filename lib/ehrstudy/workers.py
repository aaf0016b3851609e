"""Jobs on this machine's cores or on a Dask cluster. Private fits are entered in a budget here."""

import contextlib
import ipaddress
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from typing import Any
from urllib.parse import SplitResult, urlsplit

import joblib
from threadpoolctl import ThreadpoolController

from ehrprep.arrays import release
from ehrprep.errors import DataError
from ehrstudy.errors import StudyError
from ehrstudy.privacy import budget
from ehrstudy.privacy.budget import Budget, Plan, Settlement

Job = Mapping[str, Any]

# What fits import only when they need it. Two threads that import at once can deadlock.
_LAZY = ("ehrstudy.survival.deep.distributions", "ehrstudy.privacy.tf_privacy", "lightgbm")
PATIENCE = 120  # seconds for a cluster to find a worker


@dataclass(frozen=True)
class Workers:
    """Where fits run: ``count`` threads of this process, or the Dask ``scheduler`` if there is one.

    Threads share the cohort, TensorFlow and its graphs, where each process would need its own.
    ``sensitive`` says that the arguments may hold a user's records. Without ``one_thread`` a fit's
    matrix products may use every core, and their sums then depend on the number of cores.
    """

    count: int = 1
    scheduler: str | None = None
    sensitive: bool = True
    one_thread: bool = True

    def map(
        self,
        function: Callable[..., Any],
        jobs: Mapping[str, Job],
        account: Budget,
        pack: Callable[[str, Any], Any] = lambda _, result: result,
    ) -> Iterator[tuple[str, Any]]:
        """Each job's name and ``function(**job)``, as they finish, after ``pack`` in the worker.

        A job with a private ``model`` is entered in the ``account`` under its name, from this
        process, before it is sent. None is sent unless all fit in the budget.
        """
        plans = {
            name: Plan.of(job["model"])
            for name, job in jobs.items()
            if budget.spends(job.get("model"), job.get("cohort")) and job.get("private", True)
        }
        if plans:
            account.announce()
        account.require(plans.values())
        refusals = list[DataError]()

        def calls() -> Iterator[Any]:
            for name, job in jobs.items():
                if refusals:
                    return
                if name in plans:
                    account.reserve(name, plans[name])
                yield joblib.delayed(_call)(name, function, pack, self.one_thread, **job)

        with self._pool(len(jobs), function.__module__) as pool:
            for name, result, outcome in pool(calls()):
                if name in plans:
                    account.settle(name, outcome)
                if isinstance(result, DataError):
                    refusals.append(result)
                else:
                    yield name, result
        if refusals:
            raise refusals[0]
        if plans:
            account.say(str(account))

    @contextlib.contextmanager
    def _pool(self, jobs: int, module: str) -> Iterator[joblib.Parallel]:
        options = {"return_as": "generator_unordered", "batch_size": 1}
        if self.scheduler is None:
            count = min(self.count, max(jobs, 1))
            for name in _LAZY if count > 1 else ():
                import_module(name)
            # BLAS has one limit for the process, which a job that ends must not lift.
            with _threads(self.one_thread):
                yield joblib.Parallel(count, "threading", **options)
            return
        check_scheduler(self.scheduler, self.sensitive)
        with _connect(self.scheduler) as client:
            _check_imports(client, [__name__, module])
            if self.sensitive:
                _check_cluster(client)
            with joblib.parallel_config(backend="dask"):
                yield joblib.Parallel(-1, **options)


def _call(
    name: str,
    function: Callable[..., Any],
    pack: Callable[[str, Any], Any],
    one_thread: bool,
    /,
    **job: Any,
) -> tuple[str, Any, Settlement]:
    with _threads(one_thread), budget.gathered() as ledgers:
        try:
            return name, pack(name, function(**job)), Settlement.of(ledgers)
        except DataError as refusal:
            return name, refusal, Settlement.of(ledgers, refusal)
        finally:  # or each thread would keep the most memory that it ever needed
            release()


def _threads(one: bool) -> Any:
    return _libraries(len(sys.modules)).limit(limits=1 if one else None)


@lru_cache(maxsize=1)
def _libraries(modules: int) -> ThreadpoolController:
    """The search for them is slow, and only an import of more ``modules`` adds one."""
    return ThreadpoolController()


def _check_imports(client: Any, modules: list[str]) -> None:
    """Dask waits for ever for a worker, and for a job that its scheduler cannot unpickle."""

    def load() -> None:  # local, so that it travels by value
        for module in modules:
            import_module(module)

    try:
        client.wait_for_workers(1, PATIENCE)
    except TimeoutError:
        raise StudyError(f"No worker joined the Dask scheduler in {PATIENCE} seconds.") from None
    for who, run in (("scheduler", client.run_on_scheduler), ("workers", client.run)):
        try:
            run(load)
        except ImportError as error:
            raise StudyError(
                f"The Dask {who} cannot import {error.name}. Install the same ehrstudy for the "
                "scheduler and for every worker."
            ) from None


def check_scheduler(address: str, sensitive: bool) -> None:
    """Refuse to send a user's records off this machine in the clear. Nothing is contacted."""
    try:
        parts = _parts(address)
        valid = parts.hostname and parts.port and "@" not in parts.netloc
    except ValueError:
        valid = False
    if not valid:
        raise StudyError(f"{address!r} is not a scheduler address such as tls://HOST:8786.")
    if sensitive and _exposed(address):
        raise StudyError(
            f"Workers see patient data, and {address} is neither on this machine nor encrypted. "
            "Use a tls:// address, with the certificates in Dask's configuration."
        )


def _check_cluster(client: Any) -> None:
    """A scheduler on this machine may have remote workers, or let them join during a grid."""
    listening = client.run_on_scheduler(
        lambda dask_scheduler: [each.listen_address for each in dask_scheduler.listeners]
    )
    for address in listening:
        if _exposed(address):
            raise StudyError(
                f"Workers see patient data, and the scheduler lets any machine join at {address} "
                "without encryption. Start it with --host 127.0.0.1, or with TLS."
            )
    for worker in client.nthreads():
        check_scheduler(worker, sensitive=True)


def _parts(address: str) -> SplitResult:
    return urlsplit(address if "://" in address else f"tcp://{address}")


def _exposed(address: str) -> bool:
    """Whether what goes to ``address`` may cross a network in the clear."""
    parts = _parts(address)
    try:
        local = ipaddress.ip_address(str(parts.hostname)).is_loopback
    except ValueError:
        local = parts.hostname == "localhost"
    return parts.scheme != "tls" and not local


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise StudyError('A scheduler needs Dask: pip install ".[cluster]" in a clone.') from error
    try:
        return Client(address)
    except OSError as error:
        raise StudyError(f"No Dask scheduler answers at {address}.") from error
