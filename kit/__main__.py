"""`python -m kit`: unlearn, evaluate, sweep and audit without a notebook."""

import importlib
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from kit.cli.arguments import SUBJECT_DEFAULTS, parser
from kit.utils.errors import InputError, KitWarning
from kit.utils.process_settings import quiet_torchao, set_passive_wait_policy


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 if a run failed, 2 for bad input, and 130 after an interrupt."""
    options = parser().parse_args(argv)
    set_passive_wait_policy()
    quiet_torchao()
    usual = warnings.showwarning

    def show(message: Any, category: type[Warning], *rest: Any) -> None:
        if category is KitWarning:
            print(f"Warning: {message}", file=sys.stderr)
        else:
            usual(message, category, *rest)

    try:
        if options.command == "sweep":
            from kit.cli.sweep_file import read_sweep_file

            options = parser(**read_sweep_file(options.file)).parse_args(argv)
        elif getattr(options, "subject", None) is not None:
            options = parser(**SUBJECT_DEFAULTS).parse_args(argv)
        command = importlib.import_module(f"kit.cli.{options.command}")
        with warnings.catch_warnings():
            warnings.showwarning = show  # type: ignore[assignment]
            return command.run(options)
    except (InputError, MemoryError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print(f"Interrupted: {stop}" if stop.args else "Interrupted.", file=sys.stderr)
        return 130


if __name__ == "__main__":
    # A Windows console may lack characters that are in a user's text.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(main())
