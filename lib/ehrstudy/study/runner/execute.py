"""Execute one chapter with papermill, in a kernel of this Python."""

import contextlib
import errno
import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import nbformat
import papermill
import psutil
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from ehrprep.errors import Unsupported
from ehrstudy.errors import StudyError
from ehrstudy.privacy import budget
from ehrstudy.study.book import chapters
from ehrstudy.study.session import Session
from ehrstudy.writing import DISK_FULL

# The messages of these errors hold nothing from a patient's record.
_SAFE_ERRORS = {"StudyError", "OverBudget", "DataError", "Unreadable"}
_FIRST = "--IPKernelApp.exec_lines=__import__('ehrstudy.startup').startup.quicken()"

# papermill warns of parameters that only other chapters use; Study.open refuses unknown ones.
logging.getLogger("papermill").setLevel(logging.CRITICAL)


class ChapterFailed(StudyError):
    """A chapter raised an error, of which the ``cause`` is safe to show."""

    def __init__(self, name: str, cause: str, path: Path) -> None:
        super().__init__(f"The chapter {name} failed. {cause}\nThe traceback is in {path}")
        self.cause = cause


class Executor:
    """Runs chapters with the same parameters in the same session, from any thread."""

    def __init__(self, parameters: Mapping[str, Any], session: Session) -> None:
        self._parameters = dict(parameters)
        self._session = session
        self._kernels: list[psutil.Process] = []

    def execute(self, name: str, cell_done: Callable[[], object]) -> NotebookNode:
        """The executed notebook, which is also saved inside ``private/``, even if it fails.

        Raises ``Unsupported`` if the chapter did, and ``StudyError`` for any other failure.
        """
        path = self._session.folder.notebook(name)
        path.parent.mkdir(exist_ok=True)
        try:
            return papermill.execute_notebook(
                nbformat.from_dict(chapters.source(name)),
                str(path).replace("{", "{{").replace("}", "}}"),  # papermill fills in {names}
                self._parameters,
                kernel_name="python3",
                progress_bar=False,
                request_save_on_cell_execute=False,
                start_timeout=300,
                kernel_manager_class=self._kernel_manager(),
                on_cell_executed=lambda **_: cell_done(),
            )
        except papermill.PapermillExecutionError as error:
            raise self._explain(error, name, path) from None
        except DeadKernelError:
            raise StudyError(f"The kernel of {name} died, perhaps for want of memory.") from None

    def stop(self) -> None:
        """Kill the kernels that are still running, and their workers."""
        for kernel in self._kernels:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in [*kernel.children(recursive=True), kernel]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()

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

    def _kernel_manager(self) -> type[AsyncKernelManager]:
        folder, kernels = self._session.folder, self._kernels
        environment = os.environ | self._session.environment()
        environment |= {"TMPDIR": str(folder.scratch), "IPYTHONDIR": str(folder.scratch)}
        environment[budget.FOLDER] = str(folder.scratch)  # a user's data have theirs by name
        for name in ("EHRSTUDY_DATA", "EHRSTUDY_BOOK"):  # the kernel starts in another folder
            if path := environment.get(name):
                environment[name] = str(Path(path).expanduser().absolute())

        class Manager(AsyncKernelManager):
            """Starts this Python, whatever kernels the user has, with ``private/`` as its home."""

            async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
                self.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
                self.transport_encryption = "auto"  # other users of this machine cannot listen in
                with (folder.private / "kernels.log").open("ab") as log:
                    ours = {"env": environment, "cwd": folder.private, "stdout": log, "stderr": log}
                    ours["extra_arguments"] = [*options.get("extra_arguments", ()), _FIRST]
                    await super().start_kernel(**options | ours)
                kernels.append(psutil.Process(getattr(self.provisioner, "pid", -1)))

        return Manager
