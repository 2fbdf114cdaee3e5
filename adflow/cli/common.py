"""What the two commands share: options, and the handling of errors."""

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from adflow.errors import AdflowError


def add_option(parser: Any, name: str, *short: str, **settings: Any) -> None:
    """Add ``--some-name``, and ``--some_name`` as a hidden alias: users of BIDS Apps type both."""
    action = parser.add_argument(*short, f"--{name}", **settings)
    if "-" in name:
        alias = settings | {"dest": action.dest, "help": argparse.SUPPRESS}
        parser.add_argument(f"--{name.replace('-', '_')}", **alias)


def add_device(parser: Any) -> None:
    help_text = "where to compute; auto, the default, uses a GPU if there is one that works"
    add_option(parser, "device", choices=("auto", "cpu", "cuda"), default="auto", help=help_text)


def add_nprocs(parser: Any) -> None:
    help_text = "the most cores to use (default: the job's allocation)"
    add_option(parser, "nprocs", type=whole_number(1), metavar="N", help=help_text)


def add_network_code(
    parser: Any, help_text: str = "the Python file that defines your own network, if the model uses one"
) -> None:
    caution = "adflow runs this code, so name only a file that you trust"
    add_option(parser, "network-code", type=Path, metavar="FILE.py", help=f"{help_text}; {caution}")


def whole_number(least: int) -> Callable[[str], int]:
    """The ``type`` of an option that counts something."""

    def read(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of at least {least}")
        return int(text)

    return read


def decimal(text: str) -> float:
    """A number without a sign or an exponent, or else NaN, which lies in no range."""
    return float(text) if text.replace(".", "", 1).isdecimal() else math.nan


def exit_status(program: str, work: Callable[[], int]) -> int:
    """Do a command's work. Errors that the user can fix, and Ctrl-C, are reported without a traceback."""
    try:
        return work()
    except (AdflowError, OSError) as error:
        print(f"{program}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{program}: interrupted. Run the same command again to resume.", file=sys.stderr)
        return 130
