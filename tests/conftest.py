import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def corpus():
    """Further inputs, which some checkouts have beside them."""
    path = ROOT.parent / "shared" / "corpus"
    if not path.is_dir():
        pytest.skip("there is no corpus beside this checkout")
    return path


@pytest.fixture(scope="session")
def examples():
    return ROOT / "examples"


@pytest.fixture(scope="session")
def cli():
    """Runs the Python package's command, and returns the finished process."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "memplan", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=False, **options)

    return run


@pytest.fixture
def capped():
    """Options that hold a command to some address space, and to 30 s of processor time."""

    def options(mebibytes=256):
        def cap():
            resource.setrlimit(resource.RLIMIT_AS, (mebibytes << 20,) * 2)
            resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

        # Each thread of NumPy's, and each arena of malloc's, reserves address space.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
        return {"preexec_fn": cap, "env": environment}

    return options
