import io
import json
import random
import stat
import zipfile

import pytest

import tilewright
from tests.tilewright.handmade import affine, tensor
from tilewright import BundleError
from tilewright.bundle import Bundle
from tilewright.processor import architecture, features
from tuner.targets.cpu.host import host_machine


def rezipped(files=(), /, **manifest):
    """The test bundle, unpacked, changed and deflated again. A file given as `None` is dropped."""
    with zipfile.ZipFile(io.BytesIO(affine())) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    contents["manifest.json"] = json.dumps(json.loads(contents["manifest.json"]) | manifest)
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (contents | dict(files)).items():
            if content is not None:
                archive.writestr(name, content)
    return output.getvalue()


def link():
    entry = zipfile.ZipInfo("link")
    entry.external_attr = stat.S_IFLNK << 16
    return entry


def test_a_bundle_zipped_again_by_other_tools_reads_the_same():
    again = rezipped({"runtime/": b"", "__MACOSX/._kernel.c": b"", ".DS_Store": b"", "my notes.txt": b""})
    assert Bundle.read(again).to_bytes() == affine()


def test_building_twice_gives_the_same_bytes():
    assert affine.__wrapped__() == affine()


@pytest.mark.parametrize(
    ("files", "manifest", "message"),
    [
        ({"manifest.json": None}, {}, "no manifest.json"),
        ({"manifest.json": b"{"}, {}, "damaged"),
        ({"manifest.json": b"[]"}, {}, "malformed"),
        ({"manifest.json": b"[" * 100_000}, {}, "damaged"),
        ({"kernel.so": None}, {}, "no kernel.so"),
        ({"kernel.so": b"\x7fELF"}, {}, "kernel.so does not match its hash"),
        ({"schedule.json": b"[]"}, {}, "schedule.json does not match"),
        ({"../escaped": b""}, {}, "'../escaped', which may lead outside"),
        ({"/escaped": b""}, {}, "outside"),
        ({"a\\..\\..\\escaped": b""}, {}, "outside"),
        ({"C:escaped": b""}, {}, "outside"),
        ({link(): b"elsewhere"}, {}, "link"),
        ({}, {"binary": "../other.so"}, "outside"),
        ({}, {"files": {}}, "no hash for"),
        ({}, {"format": 5}, "format 5.*upgrade"),
        ({}, {"format": "one"}, "malformed"),
        ({}, {"kind": "ensemble"}, "kind 'ensemble'"),
        ({}, {"target": "abacus"}, "target 'abacus'"),
        ({}, {"features": [1]}, "not a string"),
        ({}, {"workspace_bytes": 0}, "do not match their hash"),
        ({}, {"outputs": [tensor("Y", (1, 1))]}, "do not match their hash"),
        ({}, {"architecture": "riscv64"}, "built for riscv64.*tilewright rebuild"),
        ({}, {"system": "sunos5"}, "sunos5.*tilewright rebuild"),
        ({}, {"features": ["sse2", "neon"]}, r"lacks \((sse2|neon)\).*tilewright rebuild"),
    ],
)
def test_a_bad_bundle_is_refused_with_the_cause(files, manifest, message):
    with pytest.raises(BundleError, match=message):
        tilewright.load(rezipped(files, **manifest))


def test_an_oversized_bundle_is_refused_unread():
    data = bytearray(affine())
    size_field = data.rindex(b"PK\x01\x02") + 24
    data[size_field : size_field + 4] = (3 << 30).to_bytes(4, "little")
    with pytest.raises(BundleError, match="over the limit"):
        tilewright.load(bytes(data))


def test_random_damage_is_refused_or_harmless():
    whole, generator, refused = Bundle.read(affine()), random.Random(0), 0
    for _ in range(400):
        data = bytearray(affine())
        place = generator.choice(
            [generator.randrange(len(data)), -generator.randrange(1, 700), generator.randrange(60)]
        )
        data[place] ^= 1 << generator.randrange(8)
        try:
            assert Bundle.read(bytes(data[:place] if generator.random() < 0.1 else data)) == whole
        except BundleError:
            refused += 1
    assert refused > 200


def test_a_binary_that_the_system_rejects_is_a_clear_error():
    whole = Bundle.read(affine())
    with pytest.raises(BundleError, match="cannot load the bundle's binary"):
        tilewright.load(Bundle.of(whole.manifest.fields, whole.files | {"kernel.so": b"text"}).to_bytes())


def test_a_missing_file_is_not_called_damaged(tmp_path):
    with pytest.raises(FileNotFoundError):
        tilewright.load(tmp_path / "none.zip")


def test_the_loader_and_the_tuner_see_the_same_processor():
    seen, machine = features(tilewright.load(affine()).entry.runtime.library), host_machine()
    assert architecture() == machine.architecture
    assert seen >= set(machine.features)
    assert ("avx512vl" in seen) == ("avx512vl" in machine.features)
