"""A conversation's files, copied between two folders."""

import pytest

from gtd.base.errors import RefusedError
from gtd.cluster import conversation
from gtd.cluster.messages import PART, Piece
from gtd.runtimes.contract import Sessions


def places(top):
    return {"sessions": Sessions(top, top / "projects/x", ("s.jsonl", "s/*/*"))}


def test_only_what_is_new_is_sent_and_a_rewritten_file_is_sent_whole(tmp_path):
    here, there, copier = places(tmp_path / "a"), places(tmp_path / "b"), conversation.Copier()
    file = tmp_path / "a/projects/x/s.jsonl"
    file.parent.mkdir(parents=True)
    file.with_name("other.jsonl").write_text("another session")

    def copy(content):
        file.write_bytes(content)
        pieces = list(copier.news(here))
        for piece in pieces * 2:
            conversation.write(there, piece)
        assert (tmp_path / "b/projects/x/s.jsonl").read_bytes() == content
        return sum(len(piece.data) for piece in pieces)

    assert copy(b"x" * (PART + 1)) == PART + 1
    assert copy(b"x" * (PART + 1) + b"more") == 4
    assert list(copier.news(here)) == []
    assert copy(b"short") == 5


@pytest.mark.parametrize("name", ["../s.jsonl", "s/../x", "other.jsonl", "a/s.jsonl", "/etc/s", ""])
def test_a_worker_can_write_no_other_file(tmp_path, name):
    with pytest.raises(RefusedError):
        conversation.write(places(tmp_path), Piece("sessions", name, 0, b"x"))
    assert list(tmp_path.iterdir()) == []


def test_no_link_is_followed_on_either_side(tmp_path):
    (secret := tmp_path / "secret").write_text("mine")
    (folder := tmp_path / "home/projects/x").mkdir(parents=True)
    (folder / "s.jsonl").symlink_to(secret)

    assert list(conversation.Copier().news(places(tmp_path / "home"))) == []
    with pytest.raises(OSError, match="symbolic links"):
        conversation.write(places(tmp_path / "home"), Piece("sessions", "s.jsonl", 0, b"x"))
    assert secret.read_text() == "mine"


def test_a_huge_file_among_those_of_a_conversation_is_neither_sent_nor_taken(tmp_path):
    (folder := tmp_path / "projects/x/s/a").mkdir(parents=True)
    with (folder / "big").open("wb") as file:
        file.truncate(200 * 1024**2)

    assert list(conversation.Copier().news(places(tmp_path))) == []
    with pytest.raises(RefusedError, match="at most"):
        far = Piece("sessions", "s/a/big", 199 * 1024**2, b"x")
        conversation.Receiver().write(places(tmp_path), far)
