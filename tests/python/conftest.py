import os
import subprocess
import sys
from pathlib import Path

import pytest


class Command:
    """Runs one of the two commands in a folder of its own."""

    def __init__(self, program, folder):
        self.program = program
        self.folder = folder

    def __call__(self, *arguments, status=0, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        result = subprocess.run(self.line(*arguments), cwd=self.folder, text=True, **options)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in (result.stderr or "")
        return result

    def line(self, *arguments):
        return [*self.program, *map(str, arguments)]

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return name

    def read(self, name):
        return (self.folder / name).read_text()


@pytest.fixture
def native(pytestconfig, tmp_path):
    build = os.environ.get("MEMPLAN_BUILD_DIR", pytestconfig.rootpath / "build" / "dev")
    return Command([str(Path(build) / "memplan")], tmp_path)


@pytest.fixture
def packaged(tmp_path):
    """The script that pip installed, or the module where the package is run from its sources."""
    script = Path(sys.executable).with_name("memplan")
    return Command(
        [str(script)] if script.exists() else [sys.executable, "-m", "memplan"], tmp_path
    )


@pytest.fixture(params=["native", "packaged"])
def either(request):
    return request.getfixturevalue(request.param)
