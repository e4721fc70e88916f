import json
import os
import pickle
import random
import struct
import weakref
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.onnx_models import normal, parse
from support.programs import check_embedder, copier, embedder, embedder_inputs, tensor
from support.vulkan import require_vulkan

import tensmith
from tensmith import LoadError, Program
from tensmith.formats import container, pages
from tensmith.formats.blobs import Blobs
from tensmith.formats.bytecode import Module

WEIGHTS = np.arange(100_001, dtype=np.float32)


@pytest.fixture
def program():
    program = copier(tensor("x", "bfloat16", "n", None, 2))
    for data in (b"odd", WEIGHTS, b"", WEIGHTS.copy()):
        program.blobs.add(data)
    return program


@pytest.fixture
def path(program, tmp_path):
    program.save(tmp_path / "model.tsm")
    return tmp_path / "model.tsm"


def assert_same(first, second):
    assert first.manifest == second.manifest
    assert list(first.blobs) == list(second.blobs)
    assert all(np.array_equal(blob, second.blobs[key]) for key, blob in first.blobs.items())


def rezip(path, edit=lambda _: None, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in reversed(archive.namelist())}
    header = json.loads(files["tensmith.json"])
    edit(header)
    files["tensmith.json"] = json.dumps(header)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(name, data)


@pytest.mark.parametrize("mmap", [True, False])
def test_round_trip(program, path, mmap):
    opened = Program.open(path, mmap=mmap)
    assert_same(opened, program)
    assert not any(blob.flags.writeable for blob in opened.blobs.values())
    assert all(blob.ctypes.data % 64 == 0 for blob in opened.blobs.values() if blob.size)


def test_threads_copy_and_check_a_large_file(program, path, monkeypatch):
    monkeypatch.setattr(container, "_SHARED_BYTES", 0)
    test_round_trip(program, path, mmap=False)
    path.write_bytes(flip(path.read_bytes(), WEIGHTS.nbytes))
    with pytest.raises(LoadError, match="checksum"):
        Program.open(path)


def test_it_is_a_sound_zip_with_equal_weights_once(path):
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
    assert WEIGHTS.nbytes < path.stat().st_size < WEIGHTS.nbytes + 4096


def test_blobs_of_zip64_size_stay_aligned(program, path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1000)
    program.save(path)
    test_round_trip(program, path, mmap=True)


def test_saving_a_mapped_program_over_its_own_file_gives_the_same_bytes(path):
    before = path.read_bytes()
    Program.open(path, mmap=True).save(path)
    assert path.read_bytes() == before


def test_a_program_outlives_changes_to_its_file(program, path):
    opened = Program.open(path)
    path.write_bytes(b"")
    assert_same(opened, program)


def test_a_model_outlives_changes_to_its_file(path):
    embedder().save(path)
    model = tensmith.load(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    check_embedder(model, *embedder_inputs(2, 3))
    path.write_bytes(b"")
    check_embedder(model, *embedder_inputs(3, 2))


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_the_host_keeps_only_the_weights_that_it_uses(path, device, monkeypatch):
    require_vulkan()
    x, w = normal(1, 200), normal(200, 200)
    source = parse("(float[1, 200] x) => (float[1, 200] y) { y = MatMul(x, w) }", w=w)
    tensmith.compile(source, targets=["cpu", "vulkan"]).save(path)
    allocate, allocations = pages.allocate, []

    def watched(sizes):
        arrays = allocate(sizes)
        allocations.extend((weakref.ref(array.base), array.size) for array in arrays)
        return arrays

    monkeypatch.setattr(pages, "allocate", watched)
    with tensmith.load(path, device) as model:
        np.testing.assert_allclose(model(x), x @ w, atol=1e-4)
        kept = [size for memory, size in allocations if memory() is not None and size >= w.nbytes]
        assert len(kept) == (device == "cpu")


def test_pickle(program, path):
    assert_same(pickle.loads(pickle.dumps(Program.open(path))), program)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_file_that_was_zipped_again_with_more_keys_still_opens(program, path, compression):
    rezip(path, lambda header: header["families"][0].update(later=1), compression)
    assert_same(Program.open(path), program)


def test_stray_blobs_are_aligned_by_copying():
    blobs = Blobs()
    key = blobs.add(np.frombuffer(bytes(range(200)), np.uint8)[1:])
    aligned = blobs.aligned()
    assert aligned[key].ctypes.data % 64 == 0
    assert aligned[key].tobytes() == bytes(range(1, 200))
    assert aligned.aligned()[key] is aligned[key]


def flip(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "the file is empty"),
        (lambda data: data[:3], "the file is truncated"),
        (lambda data: data[: len(data) // 2], "the file is truncated"),
        (lambda data: data[:-1], "the file is truncated"),
        (lambda data: flip(data, 100), "the file is damaged"),
        (lambda data: flip(data, len(data) // 2), "the file is damaged: the checksum"),
        (lambda data: b"\x08\x09\x12\x07pytorch", "not a Tensmith file"),
        (lambda data: data.replace(b"tensmith.json", b"somebody.json"), "not a Tensmith file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_bad_file_says_what_is_wrong(path, spoil, cause, mmap):
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(LoadError, match=f"cannot load .*model.tsm: .*{cause}"):
        tensmith.load(path, mmap=mmap)


def test_a_later_format_is_too_new(path):
    rezip(path, lambda header: header.update(format=4, functions="of another form"))
    with pytest.raises(LoadError, match=r"too new: it has format 4.*upgrade"):
        tensmith.load(path)


@pytest.mark.parametrize(("position", "cause"), [(4, "version 99"), (-12, "opcode 99")])
def test_later_bytecode_is_too_new(program, position, cause):
    code = bytearray(program.blobs[program.manifest.families[0].host_program])
    struct.pack_into("<I", code, position, 99)
    with pytest.raises(LoadError, match=f"too new.*{cause}"):
        Module.from_bytes(bytes(code))


@pytest.mark.parametrize(("name", "cause"), [("none", "No such file"), (".", "not a regular file")])
def test_a_path_that_is_no_file(tmp_path, name, cause):
    with pytest.raises(LoadError, match=cause):
        tensmith.load(tmp_path / name)


def test_1000_flips_and_truncations_give_load_errors_or_right_answers(tmp_path):
    embedder().save(tmp_path / "whole.tsm")
    whole = (tmp_path / "whole.tsm").read_bytes()
    with zipfile.ZipFile(tmp_path / "whole.tsm") as archive:
        headers = [n + entry.header_offset for entry in archive.infolist() for n in range(80)]
        framing = [*headers, *range(archive.start_dir, len(whole))]
    generator, inputs, refused = random.Random(0), embedder_inputs(2, 3), 0
    for trial in range(1000):
        data = bytearray(whole)
        if trial % 5:
            position = generator.choice(framing if trial % 5 < 3 else range(len(data)))
            data[position] ^= 1 << generator.randrange(8)
        else:
            del data[generator.randrange(len(data)) :]
        (tmp_path / f"{trial}.tsm").write_bytes(data)
        try:
            model = tensmith.load(tmp_path / f"{trial}.tsm", threads=1, mmap=trial % 2)
        except LoadError:
            refused += 1
        else:
            check_embedder(model, *inputs)
    assert 600 < refused < 1000


def test_a_full_disk_leaves_the_old_file_whole(program, path):
    resource = pytest.importorskip("resource")
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"model\.tsm"):
            program.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_a_link_and_the_permissions(program, path):
    link = path.with_name("link.tsm")
    link.symlink_to(path)
    path.chmod(0o640)
    program.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640


def test_saving_to_a_pipe_does_not_replace_it(program, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_bytes)
        program.save(pipe)
        (tmp_path / "model.tsm").write_bytes(received.result())
    assert pipe.is_fifo()
    test_round_trip(program, tmp_path / "model.tsm", mmap=True)
