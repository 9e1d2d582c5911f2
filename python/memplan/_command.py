"""Ctrl-C in the ``memplan`` command.

The package is imported before the command's ``main`` runs, and that takes long enough for a Ctrl-C
to land in it. So the package imports this module first.
"""

import os
import signal
import sys


def end_on_interrupt() -> None:
    """As in the native command, end with no traceback. A search sets a handler of its own."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def _is_command() -> bool:
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # Until the module is found.
        return sys.orig_argv[-len(sys.argv)] in ("memplan", "-mmemplan")
    return program.rpartition(os.sep)[2] == "memplan"


if _is_command():
    end_on_interrupt()
