"""A rig whose Refinery patrols in this process, with each trial run at once."""

import msgspec

from gtd.api import landing
from gtd.base.errors import GtdError
from gtd.landing import trials
from gtd.roles.refinery.patrol import Memory, patrol
from gtd.roles.watcher import Report
from gtd.runs.record import Fleet
from gtd.store.model import QueueEntry
from gtd.wire import messages
from gtd.work import lineage, queue

# Fails on a file named `bad`, and on `left` and `right` together.
VERIFY = ["sh", "-c", "echo >>$MARKS/trials; test ! -e bad && test ! -e left -o ! -e right"]


class _Daemon:
    def __init__(self, context, rig):
        self._context, self._rig, self.tested = context, rig, False

    def fleet(self, *_, **__):
        return Fleet(0.0, 0.0, {})

    def hint(self, _):
        pass

    def ask(self, request):
        assert isinstance(request, messages.Start)
        order = msgspec.json.decode(request.launch.prompt, type=trials.Order)
        trials.run(self._context, self._rig, order, "refinery")
        self.tested = True


class Yard:
    """A `Bench` with items that are finished, and a Refinery to land them."""

    def __init__(self, bench, source=None, files=None, base=None, **settings):
        self.bench, self.town, self.git = bench, bench.town, bench.git
        bench.add(source, files, base, **{"verify": VERIFY} | settings)
        self.source, self._memory = bench.source, Memory()

    def context(self):
        return self.bench.context()

    def item(self, item_id):
        return self.town.item(item_id)

    def finish(self, *, after=(), text="Work", **files):
        """A queued item that has committed these files, None to delete one. Returns its id."""
        return self.enqueue(self.begin(after=after, text=text, **files))

    def begin(self, *, after=(), text="Work", **files):
        item = self.context().store.add_item("shop", text, after=tuple(after), released=True)
        tree = self.bench.prepare(
            item.id,
            [other for other in after if not self.item(other).landed],
            ancestors=lineage.of(self.context().store, [self.item(other) for other in after]),
        )
        for name in [name for name, content in files.items() if content is None]:
            (tree / name).unlink()
        self.bench.commit(tree, **{name: text for name, text in files.items() if text is not None})
        return item.id

    def worktree(self, item_id):
        return self.town.root / "shop/work" / item_id

    def enqueue(self, item_id):
        context, branch = self.context(), f"gtd/{item_id}"
        done = {"status": "closed", "outcome": "done", "last_phase": "queued", "prepared": 1}
        worktree, start = self.worktree(item_id), self.bench.start_of(item_id)
        item = context.store.update(
            self.item(item_id), branch=branch, worktree=str(worktree), start=start
        )
        found = queue.measure(context, item)
        entry = QueueEntry(
            item_id, "shop", branch, "main", found.head, start=found.start, round=item.round
        )
        context.store.enqueue(entry)
        context.store.update(item, change=found.change, start=found.start, **done)
        return item_id

    def refine(self):
        """Patrol until nothing more is due. Returns the alerts that are then open."""
        for _ in range(200):
            context, report = self.context(), Report()
            context.daemon = _Daemon(context, self.bench.rig())
            self._memory.next_poll.clear()
            patrol(context, "shop", report, self._memory)
            if report.next_in and not context.daemon.tested:
                return [alert.reason for alert in report.alerts]
        raise GtdError("the Refinery does not come to rest")

    def take(self, *ids):
        found = landing.land(self.context(), ids, print, rig=None, dry_run=False)
        return {one.id: one.result for one in found}

    def files(self, branch="main", repo=None):
        return self.git(repo or self.source, "ls-tree", "--name-only", branch).split()

    def trials(self):
        return len(self.town.marked("trials"))
