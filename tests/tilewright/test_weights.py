"""A loaded model maps its weights from its bundle, whatever then becomes of that file."""

import os
import sys
import tempfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tilewright
from tests.compiler.onnx.building import bundled, imported, written
from tilewright import BundleError
from tilewright.bundle import MAPPED_FROM_BYTES, Bundle

ROWS, WIDTH = MAPPED_FROM_BYTES // 4096, 1024
TABLE = np.arange(ROWS * WIDTH, dtype="f4").reshape(ROWS, WIDTH)
IDS = np.array([1, ROWS - 1])


@pytest.fixture(scope="module")
def content():
    graph = f"net (int64[2] ids) => (float[2, {WIDTH}] y) {{ y = Gather(table, ids) }}"
    return bundled(imported(written(graph, table=TABLE)))


@pytest.fixture
def path(content, tmp_path):
    (path := tmp_path / "model.zip").write_bytes(content)
    return path


def is_right(model):
    return np.array_equal(model(IDS)["y"], TABLE[IDS])


def resident_bytes(path):
    """Of this process's mapping of the file."""
    mapping = Path("/proc/self/smaps").read_text().split(str(path))[1]
    return int(mapping.split("Rss:")[1].split()[0]) << 10


def test_loading_and_saving_hold_no_copy(path, content):
    tracemalloc.start()
    try:
        tilewright.load(path).save(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < TABLE.nbytes / 2 and path.read_bytes() == content


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_weights_that_have_been_packed_leave_memory(tmp_path):
    def packing(program):
        return [{"op": "cache_read", "stage": program.stages[0].tensor.name, "tensor": program.inputs[1].name}]

    graph = f"net (float[1, {ROWS}] x) => (float[1, {WIDTH}] y) {{ y = MatMul(x, table) }}"
    (path := tmp_path / "model.zip").write_bytes(bundled(imported(written(graph, table=TABLE)), schedule_of=packing))
    model = tilewright.load(path)
    assert model.manifest["packed_bytes"] >= TABLE.nbytes
    np.testing.assert_array_equal(model(np.eye(1, ROWS, 7, "f4"))["y"][0], TABLE[7])
    assert resident_bytes(path) == 0


def test_the_file_may_be_touched_replaced_or_deleted(path, content):
    model = tilewright.load(path)
    os.utime(path, (1, 1))
    assert is_right(model)
    path.with_name("other").write_bytes(b"another model")
    path.with_name("other").replace(path)
    assert is_right(model)
    path.unlink()
    model.save(path)
    assert is_right(model) and path.read_bytes() == content


def test_a_private_bundle_stays_private_when_it_is_saved_again(path):
    path.chmod(0o600)
    tilewright.load(path).save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_writing_over_the_file_is_an_error_and_no_crash(path):
    model = tilewright.load(path)
    path.write_bytes(b"another model")
    for use in (lambda: model(IDS), lambda: model.save(path)):
        with pytest.raises(BundleError, match="written over"):
            use()


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_weights_that_cannot_be_mapped_are_copied(path, compression):
    with (
        zipfile.ZipFile(path) as old,
        zipfile.ZipFile(again := path.with_name("again.zip"), "w", compression, compresslevel=1) as new,
    ):
        for name in sorted(old.namelist(), reverse=True):  # the weights come first, just after their header
            new.writestr(name, old.read(name))
    model = tilewright.load(again)
    again.write_bytes(b"")
    assert is_right(model)


def test_a_fault_of_the_temporary_folder_is_not_called_damage(content, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(FileNotFoundError, match="missing"):
        Bundle.read(content)


def test_a_detached_bundle_is_joined_to_its_weights_again(path, content):
    whole = Bundle.read(path)
    detached = Bundle(whole.manifest, whole.files).to_bytes()
    assert len(detached) < len(content) - TABLE.nbytes
    assert b"".join(Bundle.read(detached).stream(whole.weights.chunks())) == content
    with pytest.raises(BundleError, match=r"no weights\.bin"):
        tilewright.load(detached)
    for weights, message in ((b"short", "size"), (bytes(TABLE.nbytes), "does not match its hash")):
        path.write_bytes(b"".join(Bundle.read(detached).stream([weights])))
        with pytest.raises(BundleError, match=message):
            tilewright.load(path)
