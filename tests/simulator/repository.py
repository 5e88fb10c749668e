"""The repositories of a rig that lands, and a git that answers from them.

A tree is a set of pieces, and a merge takes what either side has added or removed.
"""

import hashlib
import re
from typing import NamedTuple

from gtd.host.commands import Outcome
from tests.simulator.machine import current_process

MAIN = "refs/heads/main"


class Piece(NamedTuple):
    """Any number of "work" fit together. Of the other kinds, see `passes` and `merge`."""

    kind: str
    author: str
    number: int = 0


class Commit(NamedTuple):
    tree: frozenset
    parents: tuple
    message: str

    @property
    def item(self):
        return "".join(re.findall(r"^Gtd-Item: (.*)", self.message, re.M))


def passes(tree):
    """The tests fail on a "flaw", and on a "number" that two changes have taken."""
    numbers = [piece.number for piece in tree if piece.kind == "number"]
    return len(set(numbers)) == len(numbers) and all(piece.kind != "flaw" for piece in tree)


def merge(base, ours, theirs):
    """None for a conflict, which is when each side has added another "line"."""
    our_lines, their_lines = ({p for p in s - base if p.kind == "line"} for s in (ours, theirs))
    if our_lines and their_lines - our_lines:
        return None
    return (ours - (base - theirs)) | (theirs - base)


def _name(value):
    return hashlib.sha1(repr(value).encode()).hexdigest()


class Repository:
    """`source` has the user's branches, and `refs` those of the town's copy."""

    def __init__(self, town, rig):
        self._town, self.rig = town, rig
        self.commits, self.trees, self._ancestors = {}, {}, {}
        root = self.commit(frozenset(), (), "Begin")
        self.source = {MAIN: root}
        self.refs = dict.fromkeys(("refs/remotes/origin/main", "refs/remotes/origin/HEAD"), root)
        # Each commit that a branch of the source has been at, and each item's starting point.
        self.states, self.starts = [root], {}

    def commit(self, tree, parents, message):
        name = _name((self._name_tree(tree), parents, message))
        self.commits[name] = Commit(tree, parents, message)
        self._ancestors[name] = frozenset({name}).union(*(self._ancestors[p] for p in parents))
        return name

    def _name_tree(self, tree):
        name = _name(sorted(tree))
        self.trees[name] = tree
        return name

    def tree(self, commit):
        return self.commits[commit].tree

    def history(self, commit):
        """The names of the commit and its ancestors, the oldest first."""
        return sorted(self._ancestors[commit], key=lambda name: (len(self._ancestors[name]), name))

    def contains(self, commit, other):
        return other in self._ancestors[commit]

    def items_in(self, commit):
        return {self.commits[name].item for name in self._ancestors[commit]}

    def move(self, ref, commit):
        self.source[ref] = commit
        self.states.append(commit)

    def push_by_hand(self, *, add=(), remove=()):
        tip = self.source[MAIN]
        self.move(MAIN, self.commit(self.tree(tip).difference(remove).union(add), (tip,), "Mine"))

    def head_of(self, item, made=None):
        """Its branch: all that its agents have done, fitted to the commit that it starts from."""
        start, made = self.starts[item], self._town.commits[item] if made is None else made
        tree = self.tree(start)
        pieces = {Piece("work", item, number) for number in range(made)}
        curse = self._town.curses.get(item)
        if curse and curse.kind in ("line", "number", "flaw"):
            last = max((piece.number for piece in tree if piece.kind == curse.kind), default=0)
            pieces.add(Piece(curse.kind, item, last + 1))
        return self.commit(tree | pieces, (start,), f"Work {made}") if made else start

    def git(self, command, arguments, stdin):
        """Each answer is a text, or None for an exit status of 1."""
        answer = getattr(self, f"_git_{command.replace('-', '_')}")(arguments, stdin.decode())
        if isinstance(answer, Outcome):
            return answer
        return Outcome(1, "failed", b"") if answer is None else Outcome(0, "", answer.encode())

    def _resolve(self, name):
        name = name.removesuffix("^{commit}")
        if name.endswith("^{tree}"):
            return self._name_tree(self.tree(name.removesuffix("^{tree}")))
        if (item := name.removeprefix("refs/heads/gtd/")) in self.starts:
            return self.head_of(item)
        return name if name in self.commits or name in self.trees else self.refs.get(name)

    def _cross_network(self):
        """Meanwhile the caller may be killed, and others may push."""
        current_process().wait(self._town.random.uniform(0, 1))

    def _git_rev_parse(self, arguments, _):
        return "." if arguments == ["--git-common-dir"] else self._resolve(arguments[-1])

    def _git_merge_base(self, arguments, _):
        one, other = arguments[-2:]
        if "--is-ancestor" in arguments:
            return "" if self.contains(other, one) else None
        return [name for name in self.history(one) if self.contains(other, name)][-1]

    def _git_commit_tree(self, arguments, message):
        tree, parent = arguments[arguments.index("-p") - 1], arguments[arguments.index("-p") + 1]
        return self.commit(self.trees[self._resolve(tree)], (parent,), message)

    def _git_merge_tree(self, arguments, _):
        ours, theirs = arguments[-2:]
        base = self._git_merge_base(arguments, "")
        merged = merge(*map(self.tree, (base, ours, theirs)))
        if merged is None:
            return Outcome(1, "failed", f"{_name('conflict')}\0stage\tlines\0".encode())
        return self._name_tree(merged)

    def _git_ls_remote(self, arguments, _):
        self._cross_network()
        ref = arguments[-1]
        return f"{self.source[ref]}\t{ref}" if ref in self.source else ""

    def _git_fetch(self, arguments, _):
        self._cross_network()
        ref, _, copy = arguments[-1].removeprefix("+").partition(":")
        self.refs[copy] = self.source[ref]
        return ""

    def _git_push(self, arguments, _):
        self._cross_network()
        new, _, ref = arguments[-1].partition(":")
        lease = next(word for word in arguments if word.startswith("--force-with-lease="))
        if lease.rpartition(":")[2] != self.source.get(ref, ""):
            return None
        self._town.landings.on_push(self, ref, new)
        self.move(ref, new)
        self._cross_network()
        return ""

    def _git_update_ref(self, _, updates):
        self.refs |= {ref: commit for _, ref, commit in map(str.split, updates.splitlines())}
        return ""

    def _git_remote(self, *_):
        return f"simulated://{self.rig}"

    def _git_config(self, arguments, _):
        return self._git_remote() if arguments == ["remote.origin.url"] else None

    def _git_interpret_trailers(self, arguments, message):
        return f"{message}\n{arguments[-1].removeprefix('--trailer=')}"

    def _git_log(self, arguments, _):
        """A message names its change, so that a second copy of that can be told."""
        if any(word in ("--format=%B", "--format=%s") for word in arguments):
            return f"Work {arguments[-2]}"
        return ""

    def _git_rev_list(self, arguments, _):
        if "--count" not in arguments:
            return ""
        start, _, head = arguments[1].partition("..")
        return str(len(self._ancestors[head] - self._ancestors[start]))

    def _git_diff_tree(self, arguments, _):
        return "1\t0\tf" if "--numstat" in arguments else ""

    def _list_nothing(self, *_):
        return ""

    _git_ls_tree = _git_for_each_ref = _git_cat_file = _list_nothing
