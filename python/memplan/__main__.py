"""The ``memplan`` command: the native one, with the readers that need Python."""

import sys
import warnings

from memplan import _command, _core


def _format_warning(message: Warning | str, *_where: object, **_line: object) -> str:
    return f"memplan: warning: {message}\n"


def main() -> int:
    _command.end_on_interrupt()
    # What memplan has to say about a model is shown whatever PYTHONWARNINGS holds.
    warnings.filterwarnings("default", module=r"memplan\.")
    warnings.formatwarning = _format_warning  # type: ignore[assignment]
    return _core.run_command(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
