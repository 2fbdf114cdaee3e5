"""Put the whole command through what a cluster does to it. A broken promise is an AssertionError.

The parts full-disk and privacy need root, and privacy needs strace: without them, they give no rows. Times
are CPU-seconds of all processes, which a busy machine hardly changes.
"""

import os
import random
import re
import shutil
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil

from adflow.bids.derivatives import error_note
from adflow.bids.names import Scan
from adflow.files import read_json, write_text
from adflow.imaging.image import load_image
from tests.benchmarks import large_studies
from tests.cluster_node import NOBODY, as_nobody, isolated, small_disk, snapshot, worker_of
from tests.datasets import BIN, Result, demo_head, make_dataset
from tests.privacy import MARKER, beyond_the_brain, leaks, marked_dataset, outside_the_mask
from tests.scoring import validator_errors

SCAN = Scan("sub-01")


def command(bids, out, *options):
    """On one core, with the work folder beside the output."""
    return list(
        map(str, [BIN / "adflow", bids, out, "participant", "--nprocs", 1, "-w", work_of(out), *options])
    )


def work_of(out):
    return out.with_name(f"{out.name}-work")


def start(line, **options):
    return psutil.Popen(line, **{"stdout": subprocess.DEVNULL} | options)


def run(line):
    """The CPU seconds that a command takes, which must succeed."""
    used = sum(os.times()[2:4])
    subprocess.run(line, stdout=subprocess.DEVNULL, check=True)
    return sum(os.times()[2:4]) - used


def tree(process):
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def total(process, measure):
    with suppress(psutil.Error):
        return sum(map(measure, tree(process)))
    return 0


def cpu_seconds(process):
    return total(process, lambda member: sum(member.cpu_times()[:4]))


def wait_for(process, condition, pause=0.01):
    """Whether the condition came about before the process ended."""
    while process.poll() is None:
        with suppress(FileNotFoundError):
            if condition():
                return True
        time.sleep(pause)
    return False


def noisy_head(seed):
    head = demo_head(2)
    return head.with_data(
        head.data * np.random.default_rng(seed).normal(1, 0.01, head.data.shape).astype("f4")
    )


def many_subjects(bids, image, count, session=""):
    """A dataset in which everyone has the same scan, as a hard link."""
    first, *others = scans = [Scan(f"sub-{number:05}{session}") for number in range(count)]
    make_dataset(bids, {first.name: image})
    for scan in others:
        large_studies.link(first.path(bids, "T1w.nii.gz"), scan.path(bids, "T1w.nii.gz"))
    return scans


def write_ages(bids, count):
    rows = "".join(f"sub-{number:05}\t70\tF\n" for number in range(count))
    write_text(bids / "participants.tsv", f"participant_id\tage\tsex\n{rows}")


def undisturbed(folder):
    """A dataset of one scan, its files after a plain run, and that run's CPU seconds."""
    bids = make_dataset(folder / "one", {SCAN.name: demo_head(2)})
    seconds = run(command(bids, folder / "undisturbed"))
    return bids, snapshot(folder / "undisturbed"), seconds


def check_visible(out, expected):
    """Each file under a final name is the undisturbed run's, or says of itself that it is not final."""
    for name, digest in snapshot(out).items():
        if not Path(name).name.startswith(".") and digest != expected[name]:
            if name.endswith(".html"):
                assert (out / name).read_text().rstrip().endswith("</html>"), name
            else:
                assert name.endswith("predictions.json") and "Fingerprint" not in read_json(out / name), name


def check_resumed(out, expected):
    assert snapshot(out) == expected
    assert not any(work_of(out).iterdir()) and not any(out.glob("logs/errors/*"))


def eight_jobs(folder, people=2):
    scans = [f"sub-{number}" for number in range(people)] + ["sub-0_ses-later"]
    bids = make_dataset(folder / "several", {name: noisy_head(seed) for seed, name in enumerate(scans)})
    alone = start(command(bids, folder / "alone"))
    kinds = {"shards": [["--shard", f"{index}/8"] for index in range(1, 9)], "same scans": [[]] * 8}
    for kind, options in kinds.items():
        assert [job.wait() for job in [start(command(bids, folder / kind, *o)) for o in options]] == [0] * 8
    assert alone.wait() == 0
    expected = snapshot(folder / "alone")
    for kind in kinds:
        check_resumed(out := folder / kind, expected)
        assert validator_errors(out) == []
        logs = "".join(log.read_text() for log in out.glob("logs/runs/*/log.txt"))
        assert len(re.findall(r"\d s$", logs, re.M)) == len(scans)
        yield (
            f"8 jobs at once, {kind}",
            f"the {len(expected)} files of one job, valid BIDS; each of {len(scans)} scans processed once",
        )


def kills(folder, count=8):
    bids, expected, seconds = undisturbed(folder)
    out, chance, left = folder / "killed", random.Random(0), defaultdict(Counter)
    # Writing is a small part of a run, so as many kills again wait for a file that is being written.
    written = [
        f"{SCAN.folder}/.partial-*.nii.gz",
        ".partial-*.html",
        f"{SCAN.name}/figures/.partial-*",
        f"{SCAN.folder}/.partial-*_norms.*",
        ".partial-*",
        f"{SCAN.folder}/.partial-*_predictions.*",
        "logs/.partial-*",
        "logs/inputs/.partial-*",
    ]
    aimed = "while a file is written"
    moments = ["at random"] * count + list(islice(cycle(written), count))
    while moments:
        shutil.rmtree(out, ignore_errors=True)
        job, moment, due = start(command(bids, out)), moments[0], chance.uniform(0, seconds)
        if moment == "at random":  # by CPU time, which a busy machine does not stretch
            caught = wait_for(job, lambda job=job, due=due: cpu_seconds(job) > due, 0.02)
        else:
            caught = wait_for(job, lambda moment=moment: any(out.glob(moment)), 0.001)
        if not caught and moment != "at random":  # A small file can come and go between two looks.
            moments.pop(0)
            left[aimed]["came too late"] += 1
        if caught:
            moments.pop(0)
            everyone = tree(job)
            for process in everyone if len(moments) % 2 else [job]:  # as a scheduler does, or a user
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            job.wait()
            check_visible(out, expected)
            kind = "at random" if moment == "at random" else aimed
            left[kind]["kills"] += 1
            left[kind]["left work files"] += any(work_of(out).glob("*"))
            left[kind]["left hidden partial files"] += any(out.rglob(".partial-*"))
            run(command(bids, out))
            check_resumed(out, expected)
            assert not [p for p in everyone if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    for kind, counts in left.items():
        found = ", ".join(f"{number} {what}" for what, number in counts.items())
        yield f"SIGKILL {kind}", f"{found}. No damaged file was visible, and each rerun gave the same files"


def killed_change(folder):
    """The scans are done, and each trial starts without their change."""
    visits = {f"sub-01_ses-M0{12 * number:02}": noisy_head(number) for number in range(2)}
    bids, out = make_dataset(folder / "visits", visits), folder / "changed"
    run(line := command(bids, out))
    expected = snapshot(out)

    def forget():
        for file in [*out.glob("sub-01/*change*"), out / "sub-01.html"]:
            file.unlink()

    forget()
    assert [job.wait() for job in [start(line) for _ in range(8)]] == [0] * 8
    check_resumed(out, expected)
    assert validator_errors(out) == leaks(out) == []
    moments = [(work_of(out), "**/register_scans"), (work_of(out), "**/change.npz"), (out, "sub-01/*change*")]
    for root, pattern in moments:
        forget()
        job = start(line)
        assert wait_for(job, lambda root=root, pattern=pattern: any(root.glob(pattern)))
        for process in tree(job):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        job.wait()
        check_visible(out, expected)
        run(line)
        check_resumed(out, expected)
    yield f"A person's change: 8 jobs at once, and a rerun after {len(moments)} kills", "the files of one job"


def full_disk(folder):
    if os.geteuid() != 0:
        return
    bids, expected, _ = undisturbed(folder)
    whole = sum(-(-f.stat().st_size // 4096) * 4 for f in (folder / "undisturbed").rglob("*") if f.is_file())
    page = (folder / f"undisturbed/{SCAN.name}.html").stat().st_size // 1024
    sizes = {
        "output": (8, 32, whole // 2, whole - page - 16, whole - page // 2),
        "work": (4, 6000, 20000, 45000),
    }
    out = folder / "full"
    for where, kib in ((name, size) for name in sizes for size in sizes[name]):
        shutil.rmtree(out, ignore_errors=True)
        mount = out if where == "output" else work_of(out)
        mount.mkdir(exist_ok=True)
        # The disk lasts as long as this process, through whose root it is read.
        steps = [small_disk(mount, kib), ["echo", "ready"]]
        with start(isolated(steps, ["cat"]), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            holder.stdout.readline()
            inside, seen = (
                ["nsenter", "--mount", "--target", str(holder.pid)],
                Path(f"/proc/{holder.pid}/root{out}"),
            )
            done = subprocess.run([*inside, *command(bids, out)], capture_output=True, text=True)
            said = done.stdout + done.stderr
            assert done.returncode in (1, 3) and "No space left" in said and "Traceback" not in said, said
            check_visible(seen, expected)
            assert leaks(seen) == []
            run([*inside, "mount", "-o", "remount,size=1g", mount])
            run([*inside, *command(bids, out)])
            check_resumed(seen, expected)
        yield (
            f"A full {where} disk of {kib:,} KiB",
            f"status {done.returncode}; the same command then finishes",
        )


def killed_worker(folder):
    bids, expected, _ = undisturbed(folder)
    out = folder / "worker"
    with start(command(bids, out), stdout=subprocess.PIPE, text=True) as job:
        assert wait_for(job, lambda: any(work_of(out).rglob("out_brain.nii")))
        worker_of(job).kill()
        started = time.perf_counter()
        assert any(f"{SCAN.name}_T1w.nii.gz was not processed" in line for line in job.stdout)
        seconds = time.perf_counter() - started
        assert job.wait() == 3
    run(command(bids, out))
    check_resumed(out, expected)
    yield "A killed worker", f"its scan is named after {seconds:.2f} s, and the same command then finishes it"


def start_up(folder):
    """The output folder is as large as the dataset: everyone has a folder, a page and an error note."""
    selections = {
        "one participant": ["--participant-label", "00007"],
        "one shard": ["--shard", "3/20"],
        "one shard of a session": ["--shard", "3/20", "--session-label", "a"],
        "the whole dataset": [],
    }
    undisturbed(folder)
    for count in (20, 20_000):
        bids, out = folder / f"{count} subjects", folder / f"{count} results"
        scans = many_subjects(bids, demo_head(2), count, "_ses-a")
        write_ages(bids, count)
        shutil.copytree(folder / "undisturbed", out)
        for scan in scans:
            (out / scan.participant_id).mkdir()
            (out / f"{scan.participant_id}.html").touch()
            write_text(error_note(out, scan), "earlier")
        for name, options in selections.items():
            seconds = _seconds_to_first_scan(command(bids, out, *options), work_of(out))
            yield (
                f"{count:,} subjects, {name}",
                f"the first scan has been read after {seconds:.1f} CPU-seconds",
            )


def _seconds_to_first_scan(line, work):
    """The worker's CPU seconds, after those that the command spent before it started one."""
    job = start(line, stderr=subprocess.DEVNULL)
    assert wait_for(job, job.children)
    before = sum(job.cpu_times()[:2])
    assert wait_for(job, lambda: any(work.rglob("out_head.nii")), 0.02)
    seconds = before + cpu_seconds(worker_of(job))
    job.terminate()
    assert job.wait() == 130
    return seconds


def long_run_memory(folder, count=30):
    bids, out = folder / "cohort", folder / "cohort results"
    scans = many_subjects(bids, demo_head(2), count)
    job, peaks, most_work = start(command(bids, out)), [], 0
    for scan in scans:
        peaks.append(0)
        while job.poll() is None and not (out / f"{scan.name}.html").exists():
            peaks[-1] = max(peaks[-1], total(job, lambda member: member.memory_info().rss) / 1e9)
            most_work = max(most_work, len(list(work_of(out).glob("*"))))
            time.sleep(0.05)
    assert (job.wait(), most_work) == (0, 1)
    size = max(len(peaks) // 10, 1)
    tenths = ", ".join(f"{max(peaks[first : first + size]):.2f}" for first in range(0, len(peaks), size))
    yield f"Peak GB of all processes, in each {size} of {len(peaks)} scans", tenths


def one_core(folder):
    """Threads that wait for a core count as running, so a busy machine hides none."""
    bids = make_dataset(folder / "one", {SCAN.name: demo_head(2)})
    environment = {name: value for name, value in os.environ.items() if not name.endswith("NUM_THREADS")}
    (home := folder / "home").mkdir()
    os.utime(home, (0, 0))
    environment |= {"HOME": str(home), "TMPDIR": str(home)}
    for engine in ("fast", "ants"):
        started, used = time.perf_counter(), os.times()
        job, running = start(command(bids, folder / engine, "--engine", engine), env=environment), []
        while job.poll() is None:
            with suppress(psutil.Error):
                threads = [thread for member in tree(job) for thread in member.threads()]
                running.append(sum(psutil.Process(t.id).status() == psutil.STATUS_RUNNING for t in threads))
            time.sleep(0.05)
        assert job.returncode == 0
        load = (sum(os.times()[2:4]) - sum(used[2:4])) / (time.perf_counter() - started)
        assert home.stat().st_mtime == 0, "HOME or TMPDIR was written to"
        yield (
            f"`--nprocs 1 --engine {engine}`",
            f"CPU over wall time {load:.2f}; {np.mean(running):.2f} threads running on average, "
            f"and several in {np.mean(np.array(running) > 1):.1%} of {len(running)} looks",
        )


def privacy(folder):
    if os.geteuid() != 0 or not shutil.which("strace"):
        return
    for user in (None, f"{MARKER}-user"):
        home = folder / f"{MARKER} l'étude {bool(user)}"
        bids, out, trace = home / "bids", home / "out", home.with_suffix(".trace")
        refused = marked_dataset(bids, demo_head(1))
        (home / "tmp").mkdir()
        for writable in (home, home / "tmp"):
            os.chown(writable, NOBODY, NOBODY)
        for level, options, status in (
            ("participant", ["--participant-label", "01"], 0),
            ("participant", [], 3),
            ("group", [], 0),
        ):
            line = as_nobody(bids, home / "tmp", [bids, out, level, "-w", work_of(out), *options], user)
            calls = "trace=openat,mkdir,mkdirat,connect,bind"
            assert (
                start(
                    ["strace", "-f", "--seccomp-bpf", "-z", "-e", calls, "-o", trace, *line], cwd=home
                ).wait()
                == status
            )
            text = trace.read_text()
            made = re.findall(r'(?:mkdir\w*\(.*?"(.*)", \d|"(.*)", \S*O_(?:CREAT|WRONLY|RDWR|TMPFILE))', text)
            ours = rf"{re.escape(str(folder))}/{MARKER}[^/]*/out|/dev/null|/mnt|/run/mount|/root"
            stray = [path for path in map("".join, made) if not re.match(ours, path)]
            assert made and not stray and "AF_INET" not in text, stray
        assert leaks(out) == []
        assert set(outside_the_mask(Result(bids, out, SCAN)).values()) == {0}
        images = {file.name: beyond_the_brain(load_image(file)) for file in out.rglob("*.nii.gz")}
        assert not any(in_face for in_face, _ in images.values())
        farthest = max(mm for name, (_, mm) in images.items() if "saliency" not in name)
        yield (
            "A user with a name" if user else "A user without a name",
            f"wrote only in the output and work folders; no leak in "
            f"{sum(file.is_file() for file in out.rglob('*'))} files, with {len(refused)} refused scans; "
            f"of the input's {beyond_the_brain(demo_head(1))[0]} face voxels, none in {len(images)} images, "
            f"which reach at most {farthest:.0f} mm beyond the template's brain",
        )


def in_new_folder(trials):
    """A trial cannot go on from an earlier one's files, and other users must be able to enter its folder."""

    def rows(work: Path):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder).chmod(0o755)
            for trial, outcome in trials(Path(folder)):
                yield {"Trial": trial, "Outcome": outcome}

    return rows


PARTS = {
    "large-studies": large_studies.rows,
    "start-up": in_new_folder(start_up),
    "eight-jobs": in_new_folder(eight_jobs),
    "kills": in_new_folder(kills),
    "killed-change": in_new_folder(killed_change),
    "killed-worker": in_new_folder(killed_worker),
    "full-disk": in_new_folder(full_disk),
    "long-run-memory": in_new_folder(long_run_memory),
    "one-core": in_new_folder(one_core),
    "privacy": in_new_folder(privacy),
}
