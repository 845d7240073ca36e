"""The command line. It imports torch only to run a command, so that `--help` is fast."""

import argparse
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cyclopts import App, CycloptsError, Parameter

from gramstyle.cli import commands
from gramstyle.cli.option_flags import add_option_flags, join_boolean_values
from gramstyle.errors import InputError
from gramstyle.files.atomic_write import describe_error
from gramstyle.methods.plugins import load_plugin


def build_app() -> App:
    """Return the application, with a flag for each option of the methods registered so far."""
    app = App(
        name="gramstyle",
        help="A companion to two style transfer papers.",
        help_format="plaintext",
        default_parameter=Parameter(negative=(), allow_repeating=True),
        result_action="return_value",
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
    )
    app.command(add_option_flags(commands.run_stylize), name="stylize")
    app.command(commands.run_methods, name="methods")
    app.command(commands.run_evaluate, name="evaluate")
    app.command(commands.run_reproduce, name="reproduce")
    app.command(commands.run_train, name="train")
    app.command(commands.run_benchmark, name="benchmark")
    app.command(commands.run_student, name="student")
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, printing an expected failure as one line.

    Args:
        arguments: The words after `gramstyle`; by default those of this process.

    Returns:
        The exit status: 0, 1 for bad input, 2 for bad usage, or 130 after Ctrl-C.
    """
    arguments = sys.argv[1:] if arguments is None else list(map(str, arguments))
    try:
        with _log_to_stderr():
            _load_plugins(arguments)
            build_app()(join_boolean_values(arguments))
    except (CycloptsError, argparse.ArgumentError) as error:
        return _report_failure(describe_error(error), 2)
    except (InputError, OSError, FloatingPointError) as error:
        return _report_failure(describe_error(error), 1)
    except (MemoryError, RuntimeError) as error:
        from gramstyle.networks.devices import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        return _report_failure(f"not enough memory to run {arguments[0]} with these settings", 1)
    except KeyboardInterrupt:
        return _report_failure("interrupted", 130)
    return 0


def _load_plugins(arguments: list[str]) -> None:
    """Run the `--plugin` files first, because their methods' options become flags."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--plugin", action="append", default=[])
    for path in parser.parse_known_args(arguments)[0].plugin:
        load_plugin(path)


def _report_failure(message: str, status: int) -> int:
    print(f"gramstyle: {message}", file=sys.stderr)
    return status


class _ProgressSafeHandler(logging.Handler):
    """Prints each record above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(f"gramstyle: {record.getMessage()}", sys.stderr)


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("gramstyle"), _ProgressSafeHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
