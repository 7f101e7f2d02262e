"""The bundle format: a zip whose manifest describes, and holds the hash of, every other file in it.

A model's bundle is *detached* when its zip lacks the file of weights. The manifest still has their hash. The tuner and
the service pass bundles around in that form and keep the weights once, and `Bundle.stream` joins the two for a user.

A *fleet's* bundle holds a detached bundle for each of several machines, each in a folder of its own.
"""

import errno
import io
import json
import os
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO

from tilewright import archive
from tilewright.errors import BundleError, damaged
from tilewright.files import replace_file
from tilewright.manifest import Manifest
from tilewright.weights import Weights, sha256_of

MAX_MANIFEST_BYTES = 16 << 20
MAX_BYTES = 1 << 30  # unpacked, without a model's weights
MAX_WEIGHT_BYTES = 64 << 30
# Smaller weights are copied. That costs little, and then nothing that happens to the bundle's file can reach them.
MAPPED_FROM_BYTES = 16 << 20

_MANIFEST = "manifest.json"
# zipfile has no one exception for a corrupt archive.
_ZIP_ERRORS = zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, RuntimeError, ValueError


@dataclass(frozen=True)
class Bundle:
    """A bundle's contents. `files` has all but the manifest and the weights. Reading one runs none of its code."""

    manifest: Manifest
    files: dict[str, bytes]
    weights: Weights | None = field(default=None, compare=False)
    fleet: "Bundle | None" = field(default=None, compare=False)  # that it was taken from, and which is what gets saved

    @staticmethod
    def of(description: Mapping[str, Any], files: Mapping[str, bytes]) -> "Bundle":
        """A new bundle. A model's is detached, and its description gives the hash of the weights under "files"."""
        hashes = {**description.get("files", {}), **{name: sha256_of([content]) for name, content in files.items()}}
        return Bundle(Manifest.complete(description, hashes), dict(files))

    @staticmethod
    def read(source: str | os.PathLike[str] | bytes) -> "Bundle":
        """Read and verify a bundle, given its path or its bytes."""
        is_content = isinstance(source, bytes | bytearray | memoryview)
        with io.BytesIO(source) if is_content else open(os.fspath(source), "rb") as file:  # type: ignore[arg-type]
            try:
                return _unpack(file)
            except _ZIP_ERRORS as error:
                # A bad offset in the zip gives EINVAL. Any other system error, such as a full disk, is not its fault.
                if isinstance(error, BundleError) or getattr(error, "errno", None) not in (None, errno.EINVAL):
                    raise
                raise BundleError(f"the bundle is damaged, or is not a bundle: {error}") from None

    def stream(self, weights: Iterable[bytes] | None = None) -> Iterator[bytes]:
        """The zip, a chunk at a time. `weights` completes a detached bundle. Equal contents give equal bytes."""
        if self.fleet:
            return self.fleet.stream(weights)
        files = self.entries()
        if weights is None and self.weights:
            weights = self.weights.chunks()
        if weights is None:
            return iter([archive.zipped(files)])
        return archive.zipped_with(files, self.manifest.roles["weights"], weights)

    def entries(self) -> dict[str, bytes]:
        """Every file but the weights."""
        manifest = json.dumps(self.manifest.fields, indent=1, sort_keys=True).encode() + b"\n"
        return {_MANIFEST: manifest, **dict(sorted(self.files.items()))}

    def machine(self, name: str) -> "Bundle":
        """One machine's bundle out of a fleet's, with the fleet's names and weights."""
        folder = machine_folder(name)
        files = {path.removeprefix(folder): content for path, content in self.files.items() if path.startswith(folder)}
        try:
            manifest = Manifest.parse(json.loads(files.pop(_MANIFEST)))
        except (KeyError, json.JSONDecodeError):
            raise damaged(f"it has no manifest for the machine {name!a:.40}") from None
        if manifest.weights_sha256 != self.manifest.weights_sha256 or {*manifest.roles.values()} - {*manifest.hashes}:
            raise damaged(f"its files do not fit the manifest of the machine {name!a:.40}")
        names = {key: self.manifest.fields[key] for key in ("inputs", "sizes") if key in self.manifest.fields}
        return Bundle(manifest, files, self.weights, self).updated(**names, machine=name)

    def to_bytes(self) -> bytes:
        return b"".join(self.stream())

    def save(self, path: str | os.PathLike[str]) -> None:
        replace_file(path, self.stream())

    def updated(self, **fields: Any) -> "Bundle":
        """The same files, under a manifest in which these fields are set."""
        return replace(self, manifest=Manifest.parse(self.manifest.fields | fields))

    def renamed(self, input_names: Sequence[str], size_names: Sequence[str] | None = None) -> "Bundle":
        """The names by which calls go. The definition and the schedule keep their own."""
        if self.fleet:
            return self.fleet.renamed(input_names, size_names).machine(self.manifest.fields["machine"])
        if self.manifest.is_model:
            input_names = [*input_names, self.manifest.inputs[-1].name]  # its weights
        fields = {"inputs": _named(self.manifest.fields["inputs"], input_names, "input")}
        if size_names is not None and (sizes := _named(self.manifest.fields.get("sizes", []), size_names, "size")):
            fields["sizes"] = sizes
        return self.updated(**fields)

    def file(self, role: str) -> bytes:
        """The "schedule", "source", "header" or "binary", or the binary of the "runtime" or of a GPU's "host"."""
        if role not in self.manifest.roles:
            raise damaged(f"its manifest names no {role}")
        return self.files[self.manifest.roles[role]]

    @property
    def schedule(self) -> list[dict[str, Any]]:
        steps: list[dict[str, Any]] = json.loads(self.file("schedule"))
        return steps


def machine_folder(name: str) -> str:
    return f"machines/{name}/"


def _named(entries: Sequence[dict[str, Any]], names: Sequence[str], what: str) -> list[dict[str, Any]]:
    if len(names) != len(entries) or len(set(names)) != len(entries):
        raise ValueError(f"expected {len(entries)} different {what} names, got {list(names)}")
    return [{**entry, "name": name} for entry, name in zip(entries, names, strict=True)]


def _unpack(file: BinaryIO) -> Bundle:
    reader = archive.Reader(file)
    if reader.sizes.get(_MANIFEST, 0) > MAX_MANIFEST_BYTES:
        raise BundleError(f"the bundle's manifest is over the limit of {MAX_MANIFEST_BYTES >> 20} MiB")
    manifest = Manifest.parse(json.loads(b"".join(reader.chunks(_MANIFEST))))
    for name in (*manifest.roles.values(), *manifest.hashes):
        archive.check_path(name)
        if name not in manifest.hashes:
            raise damaged(f"its manifest has no hash for {name}")
    weights_name = manifest.roles.get("weights")
    weight_bytes = reader.sizes.get(weights_name, 0) if weights_name else 0
    if sum(reader.sizes.values()) - weight_bytes > MAX_BYTES or weight_bytes > MAX_WEIGHT_BYTES:
        limits = f"{MAX_WEIGHT_BYTES >> 30} GiB of weights and {MAX_BYTES >> 30} GiB of other files"
        raise BundleError(f"the bundle is over the limit of {limits}, unpacked")
    files = {name: b"".join(reader.chunks(name)) for name in manifest.hashes if name != weights_name}
    for name, content in files.items():
        _verify(name, [content], manifest)
    return Bundle(manifest, files, _weights(file, reader, manifest) if weights_name in reader.sizes else None)


def _weights(file: BinaryIO, reader: archive.Reader, manifest: Manifest) -> Weights:
    name, size = manifest.roles["weights"], manifest.weight_bytes
    if reader.sizes[name] != size:
        raise damaged(f"{name} does not have the size that its manifest gives")
    offset = reader.mappable_offset(name)
    if offset is None or size < MAPPED_FROM_BYTES or isinstance(file, io.BytesIO):
        weights = Weights.copied(reader.chunks(name), manifest.hashes[name])
    else:
        weights = Weights(file.fileno(), offset, size, manifest.hashes[name])
    _verify(name, weights.chunks(), manifest)
    return weights


def _verify(name: str, chunks: Iterable[bytes], manifest: Manifest) -> None:
    if sha256_of(chunks) != manifest.hashes[name]:
        raise damaged(f"{name} does not match its hash")
