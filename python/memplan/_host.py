"""What the C++ command asks of Python: the formats whose own libraries are Python packages."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType

from memplan._plan import Plan
from memplan._problem import InputError


@contextlib.contextmanager
def _adapter(name: str, subject: object) -> Iterator[ModuleType]:
    """Import ``memplan.<name>``. Whatever the framework prints stays off standard output."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield importlib.import_module(f"memplan.{name}")
    except ImportError as error:
        raise InputError(
            f"{subject} needs the extra memplan[{name}], which is not installed ({error}); "
            f'in memplan\'s folder, run: pip install ".[{name}]"'
        ) from error
    except InputError:
        raise
    except Exception as error:  # A framework can fail in any way on a damaged file.
        raise InputError(
            f"{subject}: {name} failed with {type(error).__name__}: {error}"
        ) from error


def read_model(path: Path, dims: Mapping[str, int]) -> str:
    name = "onnx" if path.suffix.lower() == ".onnx" else "torch"
    with _adapter(name, path) as adapter:
        return str(adapter.read(path, dims=dims).to_json())


def rewrite_onnx(path: Path, plan: Plan) -> bytes:
    with _adapter("onnx", path) as adapter:
        return bytes(adapter.rewrite(path, plan))


def estimate_pte(path: Path, capacity: int | None) -> tuple[str, str, bool]:
    with _adapter("executorch", path) as adapter:
        estimate = adapter.estimate(path, capacity=capacity)
    return estimate.to_json().rstrip() + "\n", str(estimate).rstrip() + "\n", estimate.fits


def measure_tflite(model: bytes) -> dict[str, int]:
    with _adapter("tflite", "--measure") as adapter:
        return dict(adapter.measure(model))
