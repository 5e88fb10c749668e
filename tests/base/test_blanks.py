import errno
import os

import pytest

from gtd.base import files
from gtd.base.blanks import Blanks


@pytest.fixture
def blanks(tmp_path, monkeypatch):
    """Stocked, on a disk that then has no block for a new file or folder."""
    stocked = Blanks(tmp_path / "blanks")
    stocked.restock()

    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files, "write_all", no_space)
    monkeypatch.setattr(os, "mkdir", no_space)
    return stocked


def test_replacing_a_file_uses_up_no_blank(blanks, tmp_path):
    for number in range(100):
        blanks.replace(tmp_path / "record", b"%d" % number)
    assert (tmp_path / "record").read_bytes() == b"99"


def test_a_file_is_created_once_and_with_its_folder(blanks, tmp_path):
    path = tmp_path / "incidents/one"
    assert [blanks.create(path, data) for data in (b"first", b"second")] == [True, False]
    assert path.read_bytes() == b"first"


def test_what_no_blank_holds_fails_and_leaves_the_old_file(blanks, tmp_path):
    blanks.replace(tmp_path / "record", b"old")
    with pytest.raises(OSError, match="No space"):
        blanks.replace(tmp_path / "record", bytes(300_000))
    assert (tmp_path / "record").read_bytes() == b"old"


def test_recycled_runs_make_room_for_any_number_of_others(blanks, tmp_path):
    for number in range(100):
        blanks.mkdir(run := tmp_path / str(number))
        blanks.replace(run / "spec", b"{}")
        assert os.listdir(run) == ["spec"]
        blanks.recycle(run)
    assert os.listdir(tmp_path) == ["blanks"] and not blanks.are_short()
