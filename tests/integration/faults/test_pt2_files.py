"""Archives that hold more than a program."""

import os
import pickle
import resource
import zipfile

import pytest
import torch

import memplan
import memplan.torch

pytestmark = pytest.mark.filterwarnings("ignore:PyTorch's loader")


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.pt2"
    torch.export.save(torch.export.export(torch.nn.Linear(4, 2), (torch.ones(3, 4),)), path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return path


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_no_pickle_is_loaded_and_no_member_extracted(cli, members, tmp_path, monkeypatch):
    changed = {
        name: contents if name.endswith("models/model.json") else pickle.dumps(MakesFolder())
        for name, contents in members.items()
    }
    work = tmp_path / "work"
    work.mkdir()
    path = write(work / "model.pt2", changed | {"../escaped": b"", "here": b""})
    monkeypatch.chdir(work)
    with pytest.warns(UserWarning, match="can run code"):
        assert memplan.estimate(path).weight_bytes == 4 * (8 + 2)
    assert "can run code from a .pt2 file" in cli("estimate", "--help").stdout
    assert sorted(tmp_path.rglob("*")) == [work, path]


@pytest.mark.parametrize(
    ("member", "compression", "cause"),
    [
        ("model/models/model.json", zipfile.ZIP_DEFLATED, "expands more than 100 times"),
        ("model/serialized_exported_program.json", zipfile.ZIP_DEFLATED, "expands more"),
        ("model/models/model.json", zipfile.ZIP_BZIP2, "compressed in a way"),
    ],
)
def test_a_small_archive_cannot_expand_without_limit(tmp_path, member, compression, cause):
    path = write(tmp_path / "model.pt2", {member: b" " * (17 << 20)}, compression)
    with pytest.raises(memplan.InputError, match=cause):
        memplan.torch.read(path)


def test_a_graph_that_is_too_large_is_not_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt2", "w") as archive:
        archive.writestr("model/models/model.json", b"{}")
        archive.infolist()[0].file_size = (1 << 30) + 1
    with pytest.raises(memplan.InputError, match="limit of 1 GiB"):
        memplan.torch.read(tmp_path / "model.pt2")


def test_huge_shapes_allocate_nothing(members, tmp_path):
    huge = {
        name: contents.replace(b'{"as_int": 3}', b'{"as_int": %d}' % 2**40)
        for name, contents in members.items()
    }
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert memplan.estimate(write(tmp_path / "model.pt2", huge)).planned_bytes == 2**40 * 4 * 6
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 1 << 20
