"""A full disk, a closed pipe or a signal leaves no partial file and no stack trace."""

import os
import signal
import subprocess
import sys

import pytest

from support.tables import SMALL

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD and /dev/full")

#: A file's draft is whole, and not yet in its place, when fsync is called.
FAULTY_FSYNC = """
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
extern "C" int fsync(int) {
  const int number = atoi(getenv("SIGNAL"));
  for (int i = 0; number != 0 && i < 2; ++i) kill(getpid(), number);
  errno = ENOSPC;
  return getenv("FULL") ? -1 : 0;
}
"""

INTERRUPTER = """
import os, signal, sys
def hook(event, details):
    if event in ("import", "open") and str(details[0]) == os.environ["INTERRUPT_AT"]:
        os.kill(os.getpid(), signal.SIGINT)
sys.addaudithook(hook)
"""


def default_signals():
    """A shell's background job, such as a test run, starts with Ctrl-C ignored."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)


def files(command):
    return sorted(path.name for path in command.folder.iterdir())


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    library = tmp_path_factory.mktemp("preload") / "fsync.so"
    compiler = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", library]
    subprocess.run(compiler, input=FAULTY_FSYNC, text=True, check=True)

    def options(number=0, **more):
        environment = os.environ | {"LD_PRELOAD": str(library), "SIGNAL": str(int(number))} | more
        return {"env": environment, "preexec_fn": default_signals}

    return options


@pytest.fixture(params=["plan -o", "plan --html", "simulate -o"])
def writing(request, examples):
    command, flag = request.param.split()
    return (command, examples / "two_devices.json", flag, "out.json")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_two_signals_while_writing_leave_the_whole_file_and_no_draft(
    either, faulty, writing, number
):
    assert either(*writing, status=-number, **faulty(number)).stderr == ""
    assert files(either) == ["out.json"]
    assert either.read("out.json").endswith(("}\n", "</html>\n"))


def test_a_full_disk_leaves_the_old_file_and_no_draft(either, faulty, writing):
    either.write("out.json", "old")
    result = either(*writing, status=2, **faulty(FULL="1"))
    assert result.stderr == "memplan: out.json: cannot write: No space left on device\n"
    assert (files(either), either.read("out.json")) == (["out.json"], "old")


def test_a_full_device_is_an_error_as_a_file_and_as_standard_output(either):
    either.write("t.csv", SMALL)
    assert "No space left" in either("plan", "t.csv", "--html", "/dev/full", status=2).stderr
    with open("/dev/full", "w") as full:  # noqa: PTH123
        assert "No space left" in either("plan", "t.csv", stdout=full, status=2).stderr
        either("plan", "absent.csv", stderr=full, status=2)


@pytest.mark.parametrize(("arguments", "status"), [("--help", 0), ("plan absent.csv", 2)])
def test_closed_pipes_do_not_change_the_status(either, arguments, status):
    read_end, write_end = os.pipe()
    os.close(read_end)
    either(*arguments.split(), stdout=write_end, stderr=write_end, status=status)
    os.close(write_end)


@pytest.mark.parametrize("arguments", ["plan pipe.csv -o out.json", "plan big.csv -o pipe.csv"])
def test_ctrl_c_ends_a_wait_for_a_pipe(either, arguments):
    either.write("big.csv", "id,lower,upper,size\n" + "x" * 200_000 + ",0,1,1\n")
    pipe = either.folder / "pipe.csv"
    os.mkfifo(pipe)
    with (
        subprocess.Popen(
            either.line(*arguments.split()),
            cwd=either.folder,
            stderr=subprocess.PIPE,
            preexec_fn=default_signals,
        ) as process,
        pipe.open("r" if arguments.endswith("pipe.csv") else "w"),  # Waits for the command.
    ):
        while process.poll() is None:  # After a search, the first only asks for its best plan.
            process.send_signal(signal.SIGINT)
        assert (process.returncode, process.stderr.read()) == (-signal.SIGINT, b"")
    assert files(either) == ["big.csv", "pipe.csv"]


@pytest.mark.parametrize("moment", ["memplan._core", "memplan._plan", "onnx", "m.onnx"])
def test_ctrl_c_while_python_imports_or_reads(packaged, seeds, tmp_path_factory, moment):
    hooks = tmp_path_factory.mktemp("hooks")
    (hooks / "sitecustomize.py").write_text(INTERRUPTER)
    (packaged.folder / "m.onnx").symlink_to(seeds / "onnx" / "random_0.onnx")
    path = os.pathsep.join([str(hooks), *filter(None, [os.environ.get("PYTHONPATH")])])
    options = {
        "env": os.environ | {"PYTHONPATH": path, "INTERRUPT_AT": moment},
        "preexec_fn": default_signals,
    }
    result = packaged("plan", "m.onnx", "-o", "out.json", status=-signal.SIGINT, **options)
    assert (result.stderr, files(packaged)) == ("", ["m.onnx"])


def test_importing_the_package_leaves_ctrl_c_to_the_program(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "__init__.py").write_text("import memplan")
    (tmp_path / "mine" / "__main__.py").write_text(
        "import signal; assert signal.getsignal(signal.SIGINT) is signal.default_int_handler"
    )
    command = [sys.executable, "-m", "mine", "memplan"]
    subprocess.run(command, cwd=tmp_path, preexec_fn=default_signals, check=True)
