"""Files under the names, and in the places, that people really give them."""

import ctypes
import json
import os
import shutil
import sys

import pytest

import memplan
from support.tables import SMALL

NAMES = ["with space", "größe 模型", os.fsdecode(b"latin\xe9"), "{0} %s 'x'", "[a],b=c"]


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_any_name_and_any_letter_case(either, name):
    if sys.platform == "darwin" and not name.isprintable():
        pytest.skip("names must be UTF-8 here")
    either.write(f"{name}.CSV", SMALL)
    outputs = [f"{name} plan.{extension}" for extension in ("JSON", "Csv", "H", "SVG", "HTML")]
    either("plan", f"{name}.CSV", *(f"--output={output}" for output in outputs))
    assert all(either.read(output) for output in outputs)
    assert "valid" in either("verify", f"{name}.CSV", outputs[0]).stdout
    assert memplan.read_plan(either.folder / outputs[0]).arena_bytes == 1024


@pytest.mark.parametrize("seed", ["onnx/random_0.onnx", "tflite/loop.tflite", "pte/branching.pte"])
def test_a_model_with_an_awkward_name(packaged, seeds, seed):
    name = NAMES[1 if sys.platform == "darwin" else 2] + (seeds / seed).suffix.upper()
    shutil.copy(seeds / seed, packaged.folder / name)
    assert json.loads(packaged("estimate", name, "--json").stdout)["planned_bytes"] > 0
    packaged.write(name, "damaged")
    assert name[:3] in packaged("estimate", name, status=2).stderr


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.tflite", "a.onnx", "a.pt2", "a.pte"])
def test_a_folder_is_no_input(packaged, name):
    (packaged.folder / name).mkdir()
    assert f"{name}: cannot read" in packaged("estimate", name, status=2).stderr


def test_a_pipe_serves_for_what_is_read_once(packaged, seeds):
    with (seeds / "tflite" / "loop.tflite").open("rb") as model:
        plan = packaged("plan", "-", "--json", stdin=model).stdout
    assert "valid" in packaged("verify", seeds / "tflite" / "loop.tflite", "-", input=plan).stdout
    os.mkfifo(packaged.folder / "m.onnx")
    assert "it is a pipe" in packaged("plan", "m.onnx", status=2, timeout=60).stderr


def test_links_are_followed_and_kept(native):
    folder = native.folder
    (folder / "real").mkdir()
    native.write("real/t.csv", SMALL)
    for link, target in {
        "in.csv": "real/t.csv",
        "new.json": "real/new.json",
        "loop.json": "loop.json",
    }.items():
        (folder / link).symlink_to(target)
    for _ in ("before its target exists", "and after"):
        native("plan", "in.csv", "-o", "new.json")
        assert (folder / "new.json").is_symlink()
        assert json.loads(native.read("real/new.json"))["arena_bytes"] == 1024
    assert "symbolic links" in native("plan", "in.csv", "-o", "loop.json", status=2).stderr
    assert "would be lost" in native("plan", "in.csv", "--html", "real/t.csv", status=2).stderr


def obey_permissions():
    """Root's next program starts without CAP_DAC_OVERRIDE."""
    drop_from_bounding_set, dac_override = 24, 1
    if os.geteuid() == 0:
        ctypes.CDLL(None).prctl(drop_from_bounding_set, dac_override, 0, 0, 0)


@pytest.mark.parametrize(
    ("locked", "cause"), [("out", "its folder is read-only"), ("out/p.json", "Permission denied")]
)
def test_what_is_read_only_is_refused_before_anything_is_written(native, locked, cause):
    (native.folder / "out").mkdir()
    native.write("out/p.json", "old")
    (native.folder / locked).chmod(0o555)
    arguments = ("plan", native.write("t.csv", SMALL), "-o", "first.json", "-o", "out/p.json")
    assert cause in native(*arguments, status=2, preexec_fn=obey_permissions).stderr
    assert native.read("out/p.json") == "old"
    assert not (native.folder / "first.json").exists()
