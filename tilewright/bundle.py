"""The bundle format: a zip whose manifest describes, and holds the hash of, every other file in it."""

import hashlib
import io
import json
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

FORMAT = 1
MAX_BYTES = 1 << 30  # unpacked
MAX_MANIFEST_BYTES = 16 << 20
MAX_FILES = 10_000

_MANIFEST = "manifest.json"
_ESCAPING_PATH = re.compile(r"^/|^\w:|\\|\x00|(^|/)\.\.(/|$)")
# The entries of a manifest that name a file.
_FILE_ROLES = ("schedule", "source", "header", "binary")


class BundleError(ValueError):
    """A bundle is damaged, or cannot be used here."""


@dataclass(frozen=True)
class Bundle:
    """A bundle's contents. Reading one runs none of its code."""

    manifest: dict[str, Any]
    files: dict[str, bytes]

    @staticmethod
    def of(description: Mapping[str, Any], files: Mapping[str, bytes]) -> "Bundle":
        """Complete a manifest with the format's version and the hashes."""
        hashes = {name: _sha256(content) for name, content in files.items()}
        manifest = {**description, "format": FORMAT, "files": hashes, "interface": _interface_hash(description)}
        return Bundle(manifest, dict(files))

    @staticmethod
    def read(source: str | os.PathLike[str] | bytes) -> "Bundle":
        """Read and verify a bundle, given its path or its bytes."""
        is_content = isinstance(source, bytes | bytearray | memoryview)
        with io.BytesIO(source) if is_content else open(os.fspath(source), "rb") as file:  # type: ignore[arg-type]
            try:
                with zipfile.ZipFile(file) as archive:
                    return _unpack(archive)
            except BundleError:
                raise
            # zipfile has no one exception for a corrupt archive.
            except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
                raise BundleError(f"the bundle is damaged, or is not a bundle: {error}") from None

    def to_bytes(self) -> bytes:
        """The same contents always give the same bytes."""
        manifest = json.dumps(self.manifest, indent=1, sort_keys=True).encode() + b"\n"
        output = io.BytesIO()
        with zipfile.ZipFile(output, "w") as archive:
            for name, content in [(_MANIFEST, manifest), *sorted(self.files.items())]:
                entry = zipfile.ZipInfo(name)
                entry.external_attr = (stat.S_IFREG | 0o644) << 16
                archive.writestr(entry, content)
        return output.getvalue()

    def renamed(self, input_names: Sequence[str]) -> "Bundle":
        inputs = self.manifest["inputs"]
        if self.manifest["kind"] == "model":
            input_names = [*input_names, inputs[-1]["name"]]  # its weights
        if len(input_names) != len(inputs) or len(set(input_names)) != len(inputs):
            raise ValueError(f"expected {len(inputs)} different input names, got {list(input_names)}")
        inputs = [{**tensor, "name": name} for tensor, name in zip(inputs, input_names, strict=True)]
        return Bundle({**self.manifest, "inputs": inputs}, self.files)

    def file(self, role: str) -> bytes:
        """The "schedule", "source", "header" or "binary", or a model's "weights"."""
        return self.files[self.manifest[role]]

    @property
    def schedule(self) -> list[dict[str, Any]]:
        steps: list[dict[str, Any]] = json.loads(self.file("schedule"))
        return steps


def stated_manifest(bundle: bytes) -> dict[str, Any]:
    """The manifest of a trusted bundle, unverified, so that a model's weights are not read for it."""
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        manifest: dict[str, Any] = json.loads(archive.read(_MANIFEST))
    return manifest


def _unpack(archive: zipfile.ZipFile) -> Bundle:
    entries = archive.infolist()
    if len(entries) > MAX_FILES or sum(entry.file_size for entry in entries) > MAX_BYTES:
        raise BundleError(f"the bundle is over the limit of {MAX_FILES} files and {MAX_BYTES >> 20} MiB unpacked")
    for entry in entries:
        _check_path(entry.orig_filename)
        if stat.S_ISLNK(entry.external_attr >> 16):
            raise BundleError(f"the bundle holds a link, {entry.filename!r}, which may lead outside itself")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise _damaged(f"{entry.filename} is neither stored nor deflated")
    sizes = {entry.filename: entry.file_size for entry in entries}
    if len(sizes) < len(entries):
        raise _damaged("two of its files have the same name")
    if sizes.get(_MANIFEST, 0) > MAX_MANIFEST_BYTES:
        raise BundleError(f"the bundle's manifest is over the limit of {MAX_MANIFEST_BYTES >> 20} MiB")

    def read(name: str) -> bytes:
        _check_path(name)
        if name not in sizes:
            raise _damaged(f"it has no {name}")
        with archive.open(name) as member:
            return member.read(sizes[name] + 1)  # a bound, as the stated size may be a lie

    manifest = json.loads(read(_MANIFEST))
    try:
        _check_manifest(manifest)
        files = {name: read(name) for name in manifest["files"]}
    except (KeyError, TypeError, AttributeError) as error:
        raise _damaged(f"its manifest is malformed ({type(error).__name__}: {error})") from None
    for name, content in files.items():
        if _sha256(content) != manifest["files"][name]:
            raise _damaged(f"{name} does not match its hash")
    return Bundle(manifest, files)


def _check_manifest(manifest: dict[str, Any]) -> None:
    if manifest["format"] > FORMAT:
        raise BundleError(
            f"the bundle has format {manifest['format']}, and this Tilewright reads up to {FORMAT}: upgrade Tilewright"
        )
    if manifest["kind"] not in ("operator", "model"):
        raise BundleError(f"this Tilewright cannot read a bundle of kind {manifest['kind']!r}: upgrade Tilewright")
    if manifest["interface"] != _interface_hash(manifest):
        raise _damaged("the shapes, types or sizes in its manifest do not match their hash")
    texts = [manifest[key] for key in ("name", "target", "architecture", "definition")] + list(manifest["features"])
    texts += [tensor["name"] for tensor in (*manifest["inputs"], *manifest["outputs"])]
    if not all(isinstance(text, str) for text in texts):
        raise _damaged("a name in its manifest is not a string")
    runtime = [manifest["runtime"]["binary"]] if manifest["target"] == "cpu" else []
    runtime += [manifest["host"]["binary"]] if "host" in manifest else []
    runtime += [manifest["weights"]] if manifest["kind"] == "model" else []
    for name in [manifest[role] for role in _FILE_ROLES] + runtime:
        _check_path(name)
        if name not in manifest["files"]:
            raise _damaged(f"its manifest has no hash for {name}")


def _check_path(name: str) -> None:
    if _ESCAPING_PATH.search(name):
        raise BundleError(f"the bundle names the path {name!r}, which may lead outside itself")


def _interface_hash(manifest: Mapping[str, Any]) -> str:
    """Covers what decides which memory a call touches, so that an edited manifest is refused and not obeyed."""
    tensors = [[{**tensor, "name": None} for tensor in manifest[side]] for side in ("inputs", "outputs")]
    sizes = [manifest[key] for key in ("symbol", "packed_bytes", "workspace_bytes")]
    sizes += [manifest["launches"]] if "launches" in manifest else []
    return _sha256(json.dumps([tensors, sizes], sort_keys=True).encode())


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _damaged(how: str) -> BundleError:
    return BundleError(f"the bundle is damaged: {how}")
