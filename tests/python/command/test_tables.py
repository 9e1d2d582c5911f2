import contextlib
import json
import os
import pty
import resource
import signal
import subprocess

import pytest

import memplan
from support.tables import SMALL, hard_problem


@pytest.fixture
def table(tmp_path):
    (tmp_path / "t.csv").write_text(SMALL)
    return "t.csv"


@pytest.fixture
def hard(tmp_path):
    (tmp_path / "hard.json").write_text(memplan.Problem(hard_problem()).to_json())
    return "hard.json"


def test_a_plan_is_printed_written_and_verified(either, table):
    result = either("plan", table, "--json", "-o", "plan.json", "-o", "plan.csv")
    plan = json.loads(result.stdout)
    assert (result.stdout, result.stderr) == (either.read("plan.json"), "")
    assert {key: plan[key] for key in ("format", "version", "status", "arena_bytes")} == {
        "format": "memplan.plan",
        "version": 1,
        "status": "optimal",
        "arena_bytes": 1024,
    }
    assert plan["functions"][0]["buffers"][0] == {
        "id": "big", "pool": "default", "offset": 0, "size": 1024, "lower": 0, "upper": 1
    }  # fmt: skip
    assert either.read("plan.csv").startswith("id,lower,upper,size,offset\nbig,0,1,1024,0\n")
    for arguments in ([table, "plan.json"], [table, "plan.csv"], ["plan.csv"]):
        assert "valid, in 1.00 KiB" in either("verify", *arguments).stdout


def test_the_summary_gives_the_result_the_bound_and_the_peak(native, table):
    text = native("plan", table).stdout
    assert text.startswith("t.csv: 3 buffers in 1.00 KiB, optimal\n")
    assert "lower bound" in text
    assert "Peak at step" in text
    assert "\x1b" not in text


def test_compare_shows_every_member_of_the_suite(native, table):
    rows = [line.split() for line in native("plan", table, "--compare").stdout.splitlines()]
    assert ["naive", "2.00", "KiB", "2,048", "100.0%"] in rows
    assert {"executorch-greedy", "tvm-tokens"} <= {row[0] for row in rows if row}


def test_the_algorithm_and_the_alignment_are_obeyed(native, table):
    result = native("plan", table, "--algorithm", "naive", "--alignment", "1000", "--json")
    buffers = json.loads(result.stdout)["functions"][0]["buffers"]
    assert [buffer["offset"] for buffer in buffers] == [0, 2000, 3000]


def test_a_proved_miss_exits_with_1_and_blames_the_peak(either, table):
    text = either("plan", table, "--capacity", "1000", status=1).stdout
    assert ["excess", "24", "B"] in [line.split() for line in text.splitlines()]
    assert "The live peak is at fault" in text
    result = either("plan", table, "--capacity", "1000", "--json", status=1)
    assert json.loads(result.stdout)["arena_bytes"] == 1024
    assert "excess" in result.stderr


def test_a_fit_that_was_only_not_found_exits_with_3(native, table):
    arguments = ("plan", table, "--capacity", "1KiB", "--algorithm", "naive")
    assert "Packing is at fault" in native(*arguments, status=3).stdout
    assert json.loads(native(*arguments, "--json", status=3).stdout)["status"] == "unknown"


def test_fixed_offsets_that_clash_are_named(native):
    native.write("t.csv", "id,lower,upper,size,offset\nfirst,0,2,8,0\nsecond,1,3,8,4\n")
    text = native("plan", "t.csv", "-o", "out.csv", status=1).stdout
    assert '"first" and "second"' in text
    assert not (native.folder / "out.csv").exists()


@pytest.mark.parametrize("rows", ["", "a,0,1,0\n"])
def test_an_empty_table_and_an_empty_buffer_are_valid(native, rows):
    native.write("t.csv", "id,lower,upper,size\n" + rows)
    assert "in 0 B, optimal" in native("plan", "t.csv", "-o", "out.csv").stdout
    native("verify", "out.csv")


def test_pools_get_their_own_capacities(native):
    native.write("t.csv", "id,lower,upper,size,pool\na,0,1,100,sram\nb,0,1,900,dram\n")
    native("plan", "t.csv", "--pool", "sram=100", "-o", "plan.csv")
    assert 'Pool "sram" is over' in native("plan", "t.csv", "--pool", "sram=99", status=1).stdout
    native("verify", "t.csv", "plan.csv", "--pool", "sram=99", status=1)


def test_the_result_does_not_depend_on_the_threads(native, hard):
    runs = {native("plan", hard, "--json", "--effort", 0.1, "--threads", n).stdout for n in (1, 3)}
    assert len(runs) == 1


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda plan, main: main["buffers"][1].update(offset=256), "overlap"),
        (lambda plan, main: main["buffers"].pop(), '"right" has no offset'),
        (lambda plan, main: main["pools"][0].update(bytes=1000), "which has 1000"),
        (lambda plan, main: main.update(arena_bytes=1000, pools=[]), "no room"),
        (lambda plan, main: plan.update(arena_bytes=1000), "24 more than the stated arena"),
        (lambda plan, main: plan.update(functions=[]), "0 functions"),
    ],
)
def test_verify_rejects_a_corrupted_plan(native, table, corrupt, message):
    plan = json.loads(native("plan", table, "--json").stdout)
    corrupt(plan, plan["functions"][0])
    native.write("plan.json", json.dumps(plan))
    verdict = json.loads(native("verify", table, "plan.json", "--json", status=1).stdout)
    assert not verdict["valid"]
    assert message in verdict["violations"][0]["message"]


def test_verify_takes_bare_offsets_and_applies_constraints(native, table):
    native.write("plan.csv", "id,offset\nright,8\nleft,520\nbig,0\n")
    native("verify", table, "plan.csv", "--alignment", 8, "--capacity", 1032)
    native("verify", table, "plan.csv", "--alignment", 16, status=1)
    native("verify", table, "plan.csv", "--capacity", 1031, status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Subcommands"),
        ("plan", "INPUT is required"),
        ("plan absent.csv", "absent.csv: cannot read"),
        ("plan .", "cannot read: Is a directory"),
        ("plan t.csv --fast", "--fast"),
        ("plan t.csv --algorithm best", "naive"),
        ("plan t.csv --alignment 0", '--alignment: "0" is less than 1'),
        ("plan t.csv --capacity 1,024", "ambiguous"),
        ("plan t.csv --time-limit nan", "--time-limit"),
        ("plan t.csv --threads=-1", "--threads"),
        ("plan t.csv --dim batch", "NAME=VALUE"),
        ("plan t.csv --pool sram=1", 'no buffer is in pool "sram"'),
        ("plan t.csv -o plan.txt", ".json"),
        ("plan t.csv -o plan.tflite", "only a .tflite input"),
        ("plan t.csv -o absent/plan.json", "folder does not exist"),
        ("verify t.csv", "holds no offsets"),
        ("plan model.onnx", 'pip install ".[onnx]"'),
        ("estimate model.pt2", 'pip install ".[torch]"'),
    ],
)
def test_bad_usage_exits_with_2(native, table, arguments, message):
    result = native(*arguments.split(), status=2)
    assert message in result.stderr
    assert result.stdout == ""


def test_a_bad_row_is_named_and_the_old_output_is_kept(either):
    either.write("t.csv", SMALL + "late,5,4,8\n")
    either.write("plan.json", "old")
    result = either("plan", "t.csv", "--json", "-o", "plan.json", status=2)
    assert 't.csv:5: buffer "late": lifetime [5, 4) is reversed' in result.stderr
    assert (result.stdout, either.read("plan.json")) == ("", "old")


def test_a_plan_never_replaces_the_problem_that_it_came_from(native, hard):
    before = native.read(hard)
    assert "would be lost" in native("plan", hard, "-o", hard, status=2).stderr
    assert native.read(hard) == before


def test_a_failed_write_leaves_the_old_file_and_nothing_else(either, table):
    either.write("plan.json", "old")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    result = either(
        "plan", table, "-o", "plan.json", status=2, preexec_fn=limit_file_size, env=environment
    )
    assert "plan.json: cannot write" in result.stderr
    assert either.read("plan.json") == "old"
    assert sorted(os.listdir(either.folder)) == ["plan.json", table]  # noqa: PTH208


def test_standard_input_and_a_closed_pipe(either):
    read_end, write_end = os.pipe()
    os.close(read_end)
    result = either("plan", "-", "-o", "plan.csv", input=SMALL, stdout=write_end)
    os.close(write_end)
    assert result.stderr == ""
    assert "right" in either.read("plan.csv")


def test_names_cannot_drive_the_terminal(native):
    native.write("t.csv", "id,lower,upper,size\n\x1b[2J中,0,1,8\n")
    assert "\\x1b[2J中" in native("plan", "t.csv").stdout
    native.write("t.csv", "id,lower,upper,size\n\x1b[2J,0,1,-8\n")
    assert "\x1b" not in native("plan", "t.csv", status=2).stderr


@contextlib.contextmanager
def terminal():
    screen, device = pty.openpty()
    try:
        yield screen, device
    finally:
        os.close(screen)
        os.close(device)


@pytest.mark.parametrize(("no_color", "colored"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_declines(native, table, no_color, colored):
    with terminal() as (screen, device):
        native("plan", table, stdout=device, env={"TERM": "xterm", "NO_COLOR": no_color})
        assert (b"\x1b[" in os.read(screen, 4096)) == colored


def test_a_terminal_shows_progress_and_ctrl_c_keeps_the_best_plan(either, hard):
    with (
        terminal() as (screen, device),
        subprocess.Popen(
            either.line("plan", hard, "--time-limit", 30, "--threads", 1, "-o", "plan.json"),
            cwd=either.folder,
            stdout=device,
            stderr=device,
            env=os.environ | {"TERM": "xterm"},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
    ):
        assert b"searching: best" in os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        shown = b""
        while b"feasible" not in shown:
            shown += os.read(screen, 4096)
        assert b"stopping; Ctrl-C again quits at once" in shown
    assert json.loads(either.read("plan.json"))["interrupted"]
    either("verify", hard, "plan.json")
