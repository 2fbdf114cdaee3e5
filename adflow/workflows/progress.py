"""Telling the user how a run goes: a bar on a terminal, plain lines elsewhere and in the run's log."""

import re
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from tqdm import tqdm

_FOLDERS = re.compile(r"""(?<![^\s(=:'"])/.*/""")
"""Up to the line's last slash, since a folder's name may hold spaces and quotes."""


def without_folders(text: str) -> str:
    """The text with absolute paths cut down to a last name, as the output folder gets shared."""
    return _FOLDERS.sub("", text)


class Progress:
    def __init__(self, total: int, log_file: Path) -> None:
        self._total, self._done, self._log_file = total, 0, log_file
        self._lock = threading.Lock()
        self._bar = tqdm(total=total, unit="scan", disable=None, leave=False, file=sys.stdout)

    def say(self, text: str, show: bool = True) -> None:
        if show:
            tqdm.write(text)
            sys.stdout.flush()
        # A full disk must not hide the message that says so.
        with suppress(OSError), self._log_file.open("a", encoding="utf-8") as log:
            log.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} {without_folders(text)}\n")

    def step(self, text: str, important: bool = False) -> None:
        """Count one scan. Beside a bar, only important lines are shown."""
        with self._lock:
            self._done += 1
            self._bar.update()
            self.say(f"[{self._done}/{self._total}] {text}", show=important or self._bar.disable)

    def close(self) -> None:
        self._bar.close()
