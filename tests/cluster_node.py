"""A cluster's conditions, in Linux namespaces that end with the command. Making them takes root."""

import hashlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

from tests.datasets import BIN, REPOSITORY
from tests.privacy import MARKER

NOBODY = 54321
"""A user that no account names, as in a container."""


def can_isolate():
    command = "unshare --mount --net --uts mount -t tmpfs none /mnt"
    return os.geteuid() == 0 and not subprocess.run(command, shell=True, capture_output=True).returncode


def isolated(steps, command):
    """The command line that runs the shell's ``steps``, then ``command``, without a network."""
    script = " && ".join([*(shlex.join(map(str, step)) for step in steps), 'exec "$@"'])
    return ["unshare", "--mount", "--net", "--uts", "sh", "-c", script, "sh", *map(str, command)]


def small_disk(folder, kib):
    return ["mount", "-t", "tmpfs", "-o", f"size={kib}k", "none", folder]


def as_nobody(bids, temporary, arguments, user=None):
    """The ``adflow`` command for an ordinary user without HOME, on a marked host, with ``bids`` read-only."""
    steps = [["hostname", f"{MARKER}-host"], ["mount", "--bind", "-o", "ro", bids, bids]]
    for needed in map(Path, (sys.base_prefix, sys.prefix, REPOSITORY)):
        # Software inside a private home is lent to the user alone, as a container would have it.
        if closed := [folder for folder in needed.parents if not folder.stat().st_mode & 1]:
            stage = Path("/mnt", str(len(steps)))
            steps.insert(0, ["mount", "--bind", "--mkdir", needed, stage])
            steps += [["mount", "--bind", "--mkdir", stage, needed]]
            if (cover := ["mount", "-t", "tmpfs", "-o", "mode=755", "none", closed[-1]]) not in steps:
                steps.insert(-1, cover)
    variables = {"PATH": "/usr/bin:/bin", "PYTHONPATH": REPOSITORY, "TMPDIR": temporary, "USER": user}
    become = ["setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups", "env", "-i"]
    become += [f"{name}={value}" for name, value in variables.items() if value]
    return isolated([small_disk("/mnt", 64), *steps], [*become, BIN / "adflow", *arguments])


def snapshot(out_dir):
    """A digest of each file by its path. Of ``logs/``, only hidden files count: they are leftovers."""
    files = (file for file in out_dir.rglob("*") if file.is_file())
    return {
        name: hashlib.sha256(file.read_bytes()).hexdigest()
        for file in files
        if not (name := file.relative_to(out_dir).as_posix()).startswith("logs/") or file.name.startswith(".")
    }


def worker_of(process):
    """The one worker of a psutil process that runs ``adflow``."""
    (worker,) = (child for child in process.children() if "--multiprocessing-fork" in child.cmdline())
    return worker
