"""The `.tsm` file: an uncompressed ZIP of a JSON manifest and aligned blobs.

A blob's name is the hash of its bytes, and the ZIP's own CRC covers the manifest, which lists the
blobs. Any other byte can only lead the reader to the wrong place, where a checksum then fails.
"""

import json
import os
import re
import struct
import sys
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from io import BufferedReader, BytesIO
from itertools import count
from typing import Any, BinaryIO, TypeAlias

from xxhash import xxh3_128

import tensmith
from tensmith.errors import LoadError
from tensmith.formats import pages
from tensmith.formats.blobs import Blob, Blobs
from tensmith.formats.manifest import Manifest
from tensmith.formats.pages import ALIGNMENT

Bytes: TypeAlias = bytes | bytearray | memoryview
_File: TypeAlias = BufferedReader | BytesIO

FORMAT_VERSION = 3
_MANIFEST = "tensmith.json"
_MAX_MANIFEST_BYTES = 1 << 28
_CHUNK_BYTES = 1 << 18  # Small enough to be hashed from the cache that a read left it in.
_SHARED_BYTES = 32 << 20  # More are worth starting threads for.
_MOST_READERS = 4
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # magic, length of the name, length of the extra field
_LOCAL_MAGIC = b"PK\x03\x04"
_START_BYTES = _LOCAL_HEADER.size + len(_MANIFEST)
_PADDING = struct.Struct("<HHH")  # id, length, alignment: the extra field that zipalign uses
_PADDING_ID = 0xD935
_KEY = re.compile(rb'"([0-9a-f]{32})"')  # among the constants of a host program
# What zipfile, json and our own look-ups raise when they meet nonsense.
_SYMPTOMS = (
    *(zipfile.BadZipFile, zlib.error, struct.error, EOFError, OverflowError),
    *(ValueError, LookupError, TypeError, AttributeError, RuntimeError),
)


def _version_needed(manifest: Manifest) -> int:
    if manifest.rows:
        return 3
    return 2 if any(function.has_tables for function in manifest.functions) else 1


def write(file: BinaryIO, manifest: Manifest, blobs: Blobs) -> None:
    """Equal programs give equal bytes."""
    header = {
        "format": _version_needed(manifest),
        "producer": f"tensmith {tensmith.__version__}",
        **manifest.to_json(),
        "blobs": {key: blob.size for key, blob in blobs.items()},
    }
    with pages.PageWriter(file) as writer, zipfile.ZipFile(writer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(header, separators=(",", ":")))
        for key, blob in blobs.items():
            entry = zipfile.ZipInfo(_blob_name(key))
            large = blob.size > zipfile.ZIP64_LIMIT // 2
            entry.CRC = 0
            start = archive.start_dir + len(entry.FileHeader(large)) + _PADDING.size
            gap = -start % ALIGNMENT
            entry.extra = _PADDING.pack(_PADDING_ID, 2 + gap, ALIGNMENT) + bytes(gap)
            with archive.open(entry, "w", force_zip64=large) as contents:
                contents.write(blob.data)


def read(source: str | os.PathLike[str] | Bytes, mmap: bool) -> tuple[Manifest, Blobs]:
    """Checks the whole file, and raises a `LoadError` that says what is wrong with it."""
    try:
        with _open(source) as file:
            archive = _open_archive(file)
            header = _read_header(archive)
            manifest = Manifest.from_json(header)
            return manifest, _read_blobs(file, archive, manifest, header["blobs"], mmap)
    except LoadError as error:
        cause = str(error)
    except OSError as error:
        cause = error.strerror or str(error)
    except _SYMPTOMS as error:
        cause = f"the file is damaged: {error}"
    name = "the bytes" if isinstance(source, Bytes) else os.fspath(source)
    raise LoadError(f"cannot load {name}: {cause}")


def is_container(path: str | os.PathLike[str]) -> bool:
    """Whether the file begins as one of ours, whatever its name."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(_START_BYTES).endswith(_MANIFEST.encode())


def _blob_name(key: str) -> str:
    return f"blobs/{key}"


def _open(source: str | os.PathLike[str] | Bytes) -> _File:
    if isinstance(source, Bytes):
        return BytesIO(source)
    if os.path.exists(source) and not os.path.isfile(source):
        raise LoadError("it is not a regular file")
    return open(source, "rb")


def _open_archive(file: _File) -> zipfile.ZipFile:
    start = file.read(_START_BYTES)
    name = start[_LOCAL_HEADER.size :]
    begins_well = _LOCAL_MAGIC.startswith(start[:4]) and _MANIFEST.encode().startswith(name)
    if zipfile.is_zipfile(file):
        archive = zipfile.ZipFile(file)
        if begins_well or _MANIFEST in archive.namelist():
            return archive
    elif not start:
        raise LoadError("the file is empty")
    elif begins_well:
        size = file.seek(0, os.SEEK_END)
        raise LoadError(f"the file is truncated: it ends after {size:,} bytes, without its index")
    elif start.startswith(b"version https://git-lfs"):
        raise LoadError("it is not a Tensmith file but a Git LFS pointer; run `git lfs pull`")
    raise LoadError("it is not a Tensmith file; a source model must be compiled first")


def _find(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    try:
        entry = archive.getinfo(name)
    except KeyError:
        raise ValueError(f"{name} is missing") from None
    known = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if not known or not 0 <= entry.header_offset < archive.start_dir - entry.compress_size:
        raise ValueError(f"the index is wrong about {name}")
    return entry


def _read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    entry = _find(archive, _MANIFEST)
    if entry.file_size > _MAX_MANIFEST_BYTES:
        raise ValueError(f"its manifest claims {entry.file_size:,} bytes")
    header: dict[str, Any] = json.loads(archive.read(entry))
    if header["format"] > FORMAT_VERSION:
        raise LoadError(
            f"the file is too new: it has format {header['format']}, and Tensmith "
            f"{tensmith.__version__} reads up to format {FORMAT_VERSION}; upgrade Tensmith"
        )
    return header


def _read_blobs(
    file: _File,
    archive: zipfile.ZipFile,
    manifest: Manifest,
    sizes: dict[str, int],
    mmap: bool,
) -> Blobs:
    entries = {key: _find(archive, _blob_name(key)) for key in sizes}
    for key, entry in entries.items():
        if entry.file_size != sizes[key]:
            raise ValueError(f"{entry.filename} has the wrong size")
    # A file that was unpacked and zipped again may be compressed.
    is_stored = all(entry.compress_type == zipfile.ZIP_STORED for entry in entries.values())
    if mmap and is_stored and isinstance(file, BufferedReader):
        return _map_blobs(file, entries)
    hosts = [family.host_program for family in manifest.families]
    blobs = _copy_blobs(file, archive, {key: entries[key] for key in hosts if key in entries})
    # Blobs that the same families name share an allocation, so a model can let go of the others.
    named = [set(_KEY.findall(blob.data)) for blob in blobs.values()]
    groups: dict[tuple[bool, ...], dict[str, zipfile.ZipInfo]] = defaultdict(dict)
    for key, entry in entries.items():
        if key not in blobs:
            groups[tuple(key.encode() in keys for keys in named)][key] = entry
    for group in groups.values():
        blobs.update(_copy_blobs(file, archive, group))
    return Blobs((key, blobs[key]) for key in entries)


def _copy_blobs(
    file: _File, archive: zipfile.ZipFile, entries: dict[str, zipfile.ZipInfo]
) -> Blobs:
    sizes = [entry.file_size for entry in entries.values()]
    blobs = Blobs(zip(entries, pages.allocate(sizes), strict=True))
    stored = {key for key, entry in entries.items() if entry.compress_type == zipfile.ZIP_STORED}
    is_worth_sharing = sum(sizes) > _SHARED_BYTES and len(stored) == len(entries)
    if is_worth_sharing and isinstance(file, BufferedReader) and sys.platform != "win32":
        _copy_in_threads(file, entries, blobs)
    else:
        for key, blob in blobs.items():
            source: Any = file
            if key in stored:
                _seek_contents(file, entries[key])
            else:
                source = archive.open(entries[key])
            _check(key, (chunk[: source.readinto(chunk)] for chunk in _chunks(blob)))
    for blob in blobs.values():
        blob.flags.writeable = False
    return blobs


def _copy_in_threads(
    file: BufferedReader, entries: dict[str, zipfile.ZipInfo], blobs: Blobs
) -> None:
    """Most of the time goes to the system's clearing of fresh pages, which cores can share."""
    from concurrent.futures import ThreadPoolExecutor  # Small models do not pay for this import.

    def copy(key: str, start: int) -> None:
        pieces = zip(_chunks(blobs[key]), count(start, _CHUNK_BYTES))
        _check(key, (chunk[: os.preadv(file.fileno(), [chunk], at)] for chunk, at in pieces))

    starts = [_seek_contents(file, entry) for entry in entries.values()]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_READERS)) as readers:
        list(readers.map(copy, entries, starts))


def _map_blobs(file: BufferedReader, entries: dict[str, zipfile.ZipInfo]) -> Blobs:
    mapping = pages.MappedFile(file)
    blobs = Blobs()
    for key, entry in entries.items():
        start = _seek_contents(file, entry)
        blobs[key] = mapping.memory[start : start + entry.file_size]
        _check(key, mapping.pass_over(_chunks(blobs[key])))
    mapping.forget()
    return blobs


def _seek_contents(file: _File, entry: zipfile.ZipInfo) -> int:
    file.seek(entry.header_offset)
    _, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    return file.seek(name_bytes + extra_bytes, os.SEEK_CUR)


def _chunks(blob: Blob) -> Iterator[memoryview]:
    data = blob.data
    return (data[start : start + _CHUNK_BYTES] for start in range(0, blob.size, _CHUNK_BYTES))


def _check(key: str, chunks: Iterable[memoryview]) -> None:
    digest = xxh3_128()
    for chunk in chunks:
        digest.update(chunk)
    if digest.hexdigest() != key:
        raise ValueError(f"the checksum of {_blob_name(key)} is wrong")
