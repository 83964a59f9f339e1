"""The `marl` command. Only this package prints, and it reports a user's mistake as one line."""

import io
import logging
import os
import sys
from contextlib import suppress

import typer

from marl_bench.cli.commands import app

__all__ = ["app", "main"]


class _Notes(logging.Handler):
    """Shows the libraries' warnings as notes, which hold no secret."""

    def emit(self, record: logging.LogRecord) -> None:
        from marl_bench.cli.display import note

        with suppress(OSError):  # standard error may go to a full disk
            note(record.getMessage())


_NOTES = _Notes()


def main() -> None:
    """Run the command that `sys.argv` names, and exit with its status: 2 for a user's mistake, and 130 for Ctrl-C."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # model text may not fit the console's encoding
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    for name in ("marl_envs", "marl_trainers"):
        logging.getLogger(name).addHandler(_NOTES)
    try:
        sys.exit(app(args=sys.argv[1:] or ["--help"], prog_name="marl", standalone_mode=False))
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)
    except typer.TyperException as error:
        _fail(error.format_message())
    except OSError as error:
        _fail(str(error))
    except ValueError as error:
        from marl_envs import UsageError

        if not isinstance(error, UsageError):
            raise
        _fail(str(error))


def _fail(message: str) -> None:
    from marl_agents.redaction import without_secrets
    from marl_envs.core.views import printable

    print(f"error: {printable(' '.join(without_secrets(message).split()))[:600]}", file=sys.stderr)
    sys.exit(2)
