"""Telling the user how a run goes: a bar on a terminal, plain lines elsewhere and in the run's log."""

import sys
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tqdm import tqdm

from adflow.bids.results import Result, call_of, estimate_of, probabilities
from adflow.bids.tsv import MISSING
from adflow.cohort.conditions import controls_first
from adflow.run.privacy import shareable

Row = dict[str, str]


class _Bar(tqdm):
    monitor_interval = 0


_Bar.set_lock(threading.RLock())  # tqdm's own lock is a file in /dev/shm


class Progress:
    def __init__(self, log_file: Path) -> None:
        self._total, self._done, self._log_file = 0, 0, log_file
        self._lock, self._begun = threading.Lock(), threading.Event()
        self._bar = _Bar(unit="scan", miniters=1, disable=None, leave=False, file=sys.stdout)

    def begin(self, total: int, text: str) -> None:
        self._total = total
        self._bar.reset(total)
        self.say(text)
        self._begun.set()

    def say(self, text: str, show: bool = True, logged: str | None = None) -> None:
        if show:
            _Bar.write(text)
            sys.stdout.flush()
        # A full disk must not hide the message that says so.
        with suppress(OSError), self._log_file.open("a", encoding="utf-8", errors="replace") as log:
            log.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} {shareable(logged or text)}\n")

    def step(self, text: str, important: bool = False, logged: str | None = None) -> None:
        """Count one scan, once the total is known. Beside a bar, only important lines are shown."""
        self._begun.wait()
        with self._lock:
            self._done += 1
            self._bar.update()
            count = f"[{self._done}/{self._total}]"
            self.say(f"{count} {text}", important or self._bar.disable, f"{count} {logged or text}")

    def close(self) -> None:
        self._begun.set()
        self._bar.close()


@dataclass(frozen=True)
class ScanOutcome:
    name: str
    """Of the raw file."""
    error: str | None = None
    result: Result | None = None
    """As the output folder has it."""
    predictions: Sequence[Row] = ()
    """Of this run's models. They stay out of the log, as they can give away an age or a diagnosis."""
    seconds: float | None = None
    """None if there was nothing to do."""

    @property
    def verdict(self) -> str | None:
        return self.result.verdict if self.result else None

    @property
    def skipped(self) -> bool:
        return not self.error and self.seconds is None

    def line(self, with_predictions: bool) -> str:
        """Of a scan that has a result."""
        result = self.result
        assert result
        parts = [
            f"QC {result.verdict} ({result.reasons})" if result.reasons else f"QC {result.verdict}",
            result.rating_notice,
            *(describe_prediction(row, with_number=True) for row in self.predictions if with_predictions),
            "already done" if self.seconds is None else f"{self.seconds:.1f} s",
        ]
        return f"{result.scan.name}: {'; '.join(filter(None, parts))}"


def describe_prediction(row: dict[str, str], with_number: bool = False) -> str:
    if row["status"] != "ok":
        return f"{row['model']}: no prediction ({row['status']})"
    if estimate_of(row) is not None and not with_number:
        return f"{row['model']}: {row['target']} estimated"
    known = probabilities(row)
    shown = controls_first(known, then=list(known))[1:]  # the same classes, whichever is predicted
    numbers = ", ".join(f"of {name} {known[name]:.2f}" for name in shown)
    number = f" (probability {numbers})" if with_number and known else ""
    warning = "" if row.get("warning", MISSING) == MISSING else f" [{row['warning']}]"
    return f"{row['model']}: {call_of(row)}{number}{warning}"


def summarise(outcomes: Sequence[ScanOutcome]) -> str:
    done = [outcome for outcome in outcomes if not outcome.error]
    verdicts = Counter(outcome.verdict for outcome in done)
    earlier = sum(outcome.skipped for outcome in done)
    of_them = f" ({earlier} in an earlier run)" if earlier else ""
    counts = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in ("pass", "warn", "fail"))
    return f"Finished {len(done)} of {len(outcomes)} scans{of_them}. QC: {counts}."


def count_predictions(outcomes: Sequence[ScanOutcome]) -> str:
    calls = Counter(describe_prediction(row) for outcome in outcomes for row in outcome.predictions)
    return ", ".join(f"{call} ×{count}" for call, count in sorted(calls.items()))
