"""The `dimred` command: arguments in, exit status out."""

import io
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress

from dimred_dask.cli.commands import app
from dimred_dask.cli.process import (
    Stopped,
    logging_to_stderr,
    stopping_on_signals,
    tune_own_process,
)
from dimred_dask.errors import InputError, RunError
from dimred_dask.store.secrets import redact


def main(arguments: Sequence[str] | None = None) -> int:
    """0: done. 2: the config or the input is at fault. 1: a retry may help. 128 + N: signal N."""
    given = list(sys.argv[1:] if arguments is None else arguments)
    if arguments is None:
        tune_own_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # cron may give an ASCII locale
    try:
        with logging_to_stderr(), stopping_on_signals():
            app([word for word in given if word != "--debug"], prog_name="dimred")
    except SystemExit as stop:
        return int(stop.code or 0)
    except (Exception, Stopped) as error:
        if "--debug" in given:
            print(redact(traceback.format_exc()), file=sys.stderr)
        status, message = _verdict(error)
        with suppress(OSError):  # after SIGHUP the terminal is gone
            print(redact(message), file=sys.stderr)
        return status
    return 0


def _verdict(error: BaseException) -> tuple[int, str]:
    if isinstance(error, Stopped):
        return (
            128 + error.signal,
            f"Stopped by {error.signal.name}. The same command resumes a job.",
        )
    if isinstance(error, InputError | PermissionError):
        return 2, f"Error: {error}"
    if isinstance(error, RunError | OSError):
        return 1, f"Error: {error}"
    if isinstance(error, MemoryError):
        return 1, "Error: the memory ran out. Set compute.memory to what is really free."
    cause = f"{type(error).__name__}: {str(error)[:500]}"
    return 1, f"Error: {cause}\nThis was not foreseen. Run again with --debug for a traceback."
