"""Stands in for the SGE, PBS or LSF program that its first argument names. A job's number is its PID."""

import os
import signal
import subprocess
import sys
from pathlib import Path

KIND, STATE = os.environ["STAND_IN"], Path(os.environ["STAND_IN_STATE"])


def submit(arguments):
    if "refused" in arguments:
        sys.exit("user alice may not use the queue on host login7")
    # As the real ones do, PBS starts a job in HOME, and so does SGE without -cwd.
    here = KIND == "LSF" or "-cwd" in arguments
    log = Path(arguments[arguments.index("-o") + 1])
    log = log if here or KIND == "PBS" else STATE / log
    with (log / "job.o" if log.is_dir() else log).open("w") as stream:
        job = subprocess.Popen(
            ["sh", "-c", '"$@"; rm -f "$0/$$"', STATE, "sh", Path(arguments[-1]).resolve()],
            cwd=None if here else STATE,
            env=os.environ | {{"SGE": "NSLOTS", "PBS": "NCPUS", "LSF": "LSB_DJOB_NUMPROC"}[KIND]: "1"},
            stdout=stream,
            stderr=stream,
            start_new_session=True,
        ).pid
    (STATE / str(job)).touch()
    replies = {
        "SGE": 'Your job {} ("x") has been submitted',
        "PBS": "{}.server",
        "LSF": "Job <{}> is submitted.",
    }
    print(replies[KIND].format(job))


def query(arguments):
    jobs = [file.name for file in STATE.iterdir()]
    if KIND == "SGE":
        rows = (f"<job_list><JB_job_number>{job}</JB_job_number><state>r</state></job_list>" for job in jobs)
        print(f"<job_info>{''.join(rows)}</job_info>")
    elif arguments[-1] in jobs:
        print("job_state = R" if KIND == "PBS" else "RUN")
    elif KIND == "PBS":
        sys.exit(f"qstat: Unknown Job Id {arguments[-1]}")
    else:
        print("EXIT")


def cancel(jobs):
    for job in jobs:
        if (STATE / job).exists():
            os.killpg(int(job), signal.SIGKILL)
            (STATE / job).unlink()


PROGRAMS = {"qsub": submit, "bsub": submit, "qstat": query, "bjobs": query, "qdel": cancel, "bkill": cancel}
PROGRAMS[sys.argv[1]](sys.argv[2:])
