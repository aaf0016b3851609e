"""Execute chapters with papermill, in kernels of this Python."""

import errno
import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Self

import nbformat
import papermill
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_core.utils import run_sync
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from ehrprep.errors import Unsupported
from ehrstudy.errors import StudyError
from ehrstudy.privacy import budget
from ehrstudy.study.book import chapters
from ehrstudy.study.layout import RunFolder
from ehrstudy.study.session import Session
from ehrstudy.writing import DISK_FULL

# The messages of these errors hold nothing from a patient's record.
_SAFE_ERRORS = {"StudyError", "OverBudget", "DataError", "Unreadable"}
_FIRST = "--IPKernelApp.exec_lines=__import__('ehrstudy.startup').startup.quicken()"
_AFRESH = "__import__('os').environ.update({!r}); get_ipython().reset()"

# papermill warns of parameters that only other chapters use; Study.open refuses unknown ones.
logging.getLogger("papermill").setLevel(logging.CRITICAL)


class ChapterFailed(StudyError):
    """A chapter raised an error, of which the ``cause`` is safe to show."""

    def __init__(self, name: str, cause: str, path: Path) -> None:
        super().__init__(f"The chapter {name} failed. {cause}\nThe traceback is in {path}")


class _Kernel(AsyncKernelManager):
    """This Python, whatever kernels the user has, with a run's ``private/`` as its home."""

    def __init__(self, folder: RunFolder, cores: int) -> None:
        # With encryption, other users of this machine cannot listen in.
        specs = KernelSpecManager(kernel_dirs=[])
        super().__init__(kernel_spec_manager=specs, transport_encryption="auto")
        self.folder, self.cores = folder, cores
        self.connected: Any = None

    def client(self, **options: Any) -> Any:
        self.connected = super().client(**options)
        return self.connected

    async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
        private, scratch = self.folder.private, str(self.folder.scratch)
        environment = os.environ | {"TMPDIR": scratch, "IPYTHONDIR": scratch}
        # Threads that wait for a core which another chapter has would spin, and slow both.
        environment |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(self.cores))
        environment[budget.FOLDER] = scratch  # a user's data have theirs by name
        for name in ("EHRSTUDY_DATA", "EHRSTUDY_BOOK"):  # the kernel starts in another folder
            if path := environment.get(name):
                environment[name] = str(Path(path).expanduser().absolute())
        with (private / "kernels.log").open("ab") as log:
            ours = {"env": environment, "cwd": private, "stdout": log, "stderr": log}
            ours["extra_arguments"] = [*options.get("extra_arguments", ()), _FIRST]
            await super().start_kernel(**options | ours)


class Executor:
    """Runs one folder's chapters with the same parameters, from any thread, until its block ends.

    A kernel that has finished a chapter forgets its variables and takes the next. So TensorFlow is
    imported, and a graph is traced, once for each kernel and not for each chapter. A user's
    data may be large, so a kernel that has read them ends, and frees its graphs' memory too.
    """

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self._parameters = dict(parameters)
        self._kernels: list[_Kernel] = []
        self._idle: SimpleQueue[_Kernel] = SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """End the kernels, idle or not."""
        self._idle = SimpleQueue()
        while self._kernels:
            if (kernel := self._kernels.pop()).has_kernel:
                run_sync(kernel.shutdown_kernel)(now=True)

    def execute(self, name: str, session: Session, cell_done: Callable[[], object]) -> NotebookNode:
        """The executed notebook, which is also saved inside ``private/``, even if it fails.

        Raises ``Unsupported`` if the chapter did, and ``StudyError`` for any other failure.
        """
        path = session.folder.notebook(name)
        path.parent.mkdir(exist_ok=True)
        try:
            kernel = self._idle.get_nowait()
        except Empty:
            self._kernels.append(kernel := _Kernel(session.folder, session.worker_count))
        afresh = _AFRESH.format(session.environment())
        try:
            return papermill.execute_notebook(
                nbformat.from_dict(chapters.source(name)),
                str(path).replace("{", "{{").replace("}", "}}"),  # papermill fills in {names}
                self._parameters,
                kernel_name="python3",
                progress_bar=False,
                request_save_on_cell_execute=False,
                start_timeout=300,
                km=kernel,
                on_notebook_start=lambda **_: kernel.connected.execute(afresh, silent=True),
                on_cell_executed=lambda **_: cell_done(),
            )
        except papermill.PapermillExecutionError as error:
            raise self._explain(error, name, path) from None
        except DeadKernelError:
            raise StudyError(f"The kernel of {name} died, perhaps for want of memory.") from None
        finally:
            if kernel.connected:
                kernel.connected.stop_channels()
            if run_sync(kernel.is_alive)():
                if self._parameters.get("data") is None or name in chapters.SUMMARIES:
                    self._idle.put(kernel)
                else:
                    run_sync(kernel.shutdown_kernel)(now=True)

    def _explain(
        self, error: papermill.PapermillExecutionError, name: str, path: Path
    ) -> Exception:
        if error.ename == Unsupported.__name__:
            return Unsupported(error.evalue)
        if os.strerror(errno.ENOSPC) in error.evalue:
            return StudyError(DISK_FULL)
        if error.ename in _SAFE_ERRORS:
            return ChapterFailed(name, error.evalue, path)
        public = self._parameters.get("data") is None
        return ChapterFailed(
            name, f"{error.ename}: {error.evalue}" if public else error.ename, path
        )
