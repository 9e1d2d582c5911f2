import os
import resource

import pytest


@pytest.fixture
def seeds(pytestconfig):
    return pytestconfig.rootpath / "tests" / "fuzz" / "seeds"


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
