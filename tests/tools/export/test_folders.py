from shutil import SameFileError

import pytest

from tensmith.tools.export.folders import write_folder, write_sample


def filler(version):
    def fill(stage):
        (stage / "lib").mkdir()
        (stage / "lib/code").write_text(version)
        write_sample(stage / "sample", f"{version}\n", "# {}")

    return fill


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.name: file.read_text().split()[0] for file in files}


def test_other_files_and_an_edited_sample_stay(tmp_path):
    folder = tmp_path / "a/b"
    write_folder(folder, filler("1"), [])
    (folder / "lib/notes").write_text("mine")
    assert write_folder(folder, filler("2"), []).kept == []
    assert contents(tmp_path) == {"code": "2", "sample": "2", "notes": "mine"}
    (folder / "sample").write_text(f"edited {(folder / 'sample').read_text()}")
    assert write_folder(folder, filler("3"), []).kept == [folder / "sample"]
    assert contents(tmp_path) == {"code": "3", "sample": "edited", "notes": "mine"}


def test_a_failure_changes_nothing(tmp_path):
    def fail(stage):
        filler("2")(stage)
        raise KeyboardInterrupt

    write_folder(tmp_path, filler("1"), [])
    for folder in tmp_path, tmp_path / "new":
        with pytest.raises(KeyboardInterrupt):
            write_folder(folder, fail, [])
    with pytest.raises(SameFileError, match="sample"):
        write_folder(tmp_path, filler("2"), [tmp_path / "lib/../sample"])
    assert contents(tmp_path) == {"code": "1", "sample": "1"}
    assert sorted(each.name for each in tmp_path.iterdir()) == ["lib", "sample"]


def test_a_file_in_the_way_of_a_folder_is_named(tmp_path):
    (tmp_path / "lib").write_text("mine")
    with pytest.raises(NotADirectoryError, match="lib"):
        write_folder(tmp_path, filler("1"), [])
    assert contents(tmp_path) == {"lib": "mine"}
