"""A process that runs one function at a time, and whose death is an error like any other."""

import multiprocessing
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from adflow.errors import AdflowError, ScanError
from adflow.run.execution import execute
from adflow.workflows.settings import Settings


class Worker:
    """Started on first use, and again after it has died, so that a crash costs only one scan."""

    def __init__(self) -> None:
        self._process: BaseProcess | None = None
        self._closed, self._lock = False, threading.RLock()

    def start(self, warm_up: Callable[[], None] | None = None) -> None:
        with self._lock:
            if self._process and not self._process.is_alive():  # killed between two scans
                self._stop()
            if self._process is None and not self._closed:
                context = multiprocessing.get_context("spawn")  # torch can hang in a forked child
                self._pipe, theirs = context.Pipe()
                process = context.Process(target=_serve, args=(theirs, warm_up))
                with theirs:
                    process.start()
                self._process = process

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run the function in the process. After :meth:`close`, this raises KeyboardInterrupt."""
        self.start()
        try:
            if self._closed:
                raise EOFError
            self._pipe.send((function, arguments))
            result, error = self._pipe.recv()
        except (EOFError, OSError):
            cause = self._cause_of_death()
            self._stop()
            if self._closed:
                raise KeyboardInterrupt from None
            raise ScanError(cause) from None
        if error:
            raise error
        return result

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _cause_of_death(self) -> str:
        if (process := self._process) and not self._closed:
            process.join(1)
            if process.exitcode not in (None, -signal.SIGKILL):
                return f"its worker process crashed with status {process.exitcode}; see standard error"
        return "its worker process was killed, most likely for lack of memory"

    def _stop(self) -> None:
        with self._lock:
            process, self._process = self._process, None
            if process and process.pid:
                process.kill()
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.join()


def first_worker(settings: Settings) -> Worker:
    """If there is sure to be work and a core to spare, it loads torch while the scans are being found."""
    worker = Worker()
    sure = settings.overwrite or not (settings.out_dir / "dataset_description.json").exists()
    if sure and settings.nprocs > 1 and not settings.dry_run:
        # With a plugin, the images are made in other processes, and this one may be on a login node.
        worker.start(execute.warm_up if settings.plugin_file else execute.warm_up_for_images)
    return worker


def _serve(pipe: Connection, warm_up: Callable[[], None] | None) -> None:
    os.setpgrp()  # Ctrl-C then reaches only the parent, and ANTs or SPM can be ended with their worker
    threading.Thread(target=_die_with_parent, daemon=True).start()
    if warm_up:
        with suppress(Exception):  # The first job imports the same modules, and reports what is wrong.
            warm_up()
    while True:
        try:
            message = pipe.recv_bytes()
        except EOFError:
            return
        try:
            function, arguments = pickle.loads(message)
            pipe.send((function(*arguments), None))
        except (AdflowError, OSError) as error:
            pipe.send((None, error))
        except Exception as error:  # It ends one scan, not the run.
            failure = ScanError(f"an unexpected {type(error).__name__}: {error}")
            failure.add_note(traceback.format_exc())
            pipe.send((None, failure))


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.killpg(0, signal.SIGKILL)
