"""What the readers' own tests cannot show: that every flag of the command reaches them."""

import csv
import json

import pytest

#: Each JSON input: a seed, and the command that reads it as FILE.
DOCUMENTS = {
    "problem": ("problem/problem.json", "plan FILE"),
    "plan": ("problem/table_plan.json", "verify table/every_column.csv FILE"),
    "graph": ("graph/sharing.json", "plan FILE"),
    "rules": ("graph/rules.json", "plan graph/sharing.json --sharing inplace --rules FILE"),
    "topology": ("topology/preset.json", "simulate graph/devices.json --topology FILE"),
    "costs": ("topology/costs.json", "simulate graph/devices.json --costs FILE"),
}


@pytest.fixture(params=DOCUMENTS)
def document(request, native, seeds):
    """A seed's text, and a function that runs its command on other bytes."""
    seed, command = DOCUMENTS[request.param]
    words = [seeds / word if "/" in word else word for word in command.split()]

    def run(contents, status=0):
        (native.folder / "FILE.json").write_bytes(contents)
        return native(*(f"{w}.json" if w == "FILE" else w for w in words), "--json", status=status)

    return (seeds / seed).read_text().replace("// A comment.", ""), run


def test_json_as_windows_saves_it_gives_the_same_result(document):
    text, run = document
    clean = run(text.encode()).stdout
    for encoding in ("utf-8-sig", "utf-16", "utf-16-be"):
        assert run(text.replace("\n", "\r\n").encode(encoding)).stdout == clean


def test_a_newer_version_is_refused_before_anything_else(document):
    text, run = document
    newer = dict.fromkeys(json.loads(text).keys() - {"format"}, "changed") | {"version": 2}
    assert "FILE.json: version: 2 is newer" in run(json.dumps(newer).encode(), status=2).stderr


def test_a_newer_record_in_a_planned_model_is_refused(native, seeds):
    model = (seeds / "tflite" / "planned.tflite").read_bytes()
    (native.folder / "m.tflite").write_bytes(model.replace(b'"version": 1', b'"version": 2'))
    assert "upgrade memplan" in native("verify", "m.tflite", status=2).stderr


def test_cells_that_start_like_formulas_stay_text_and_still_verify(native):
    ids = ["=1+1", "+A1", "-A1", "@SUM(A1)"]
    rows = "".join(f"{name},0,1,8,=pool,=note\n" for name in ids)
    native.write("t.csv", "id,lower,upper,size,pool,=title\n" + rows)
    native("plan", "t.csv", "-o", "plan.csv")
    header, *written = csv.reader(native.read("plan.csv").splitlines())
    assert header[-1] == "'=title"
    assert [(row[0], *row[-2:]) for row in written] == [(f"'{n}", "'=pool", "'=note") for n in ids]
    native("verify", "t.csv", "plan.csv")
