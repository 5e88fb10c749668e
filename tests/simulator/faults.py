"""What goes wrong. Each function injects one fault; whatever lasts is over within three hours."""

from typing import NamedTuple

from tests.simulator.machine import FOREVER, HOUR, MIN
from tests.simulator.repository import MAIN, Piece
from tests.simulator.supervisors import LATEST

LONGEST = 3 * HOUR


class Curse(NamedTuple):
    """What befalls every run of one item, or of one watcher."""

    kind: str
    after: float
    until: float


def draw_span(town):
    """From seconds to hours."""
    span = 10 * (LONGEST / 10) ** town.random.random() ** 0.7
    town.clock.after(span, town.disturb, "a fault is over")
    return span


def crash(town):
    if process := town.pick():
        town.disturb("crash", process.address)
        process.end(town.random.choice((1, -9, None)))


def mass_crash(town):
    town.disturb("mass crash")
    for process in [process for process in town.live if town.random.random() < 0.7]:
        process.end(-9)


def broken_watcher(town):
    """For a while each new run of it crashes, hangs or fails its patrols."""
    address = town.random.choice(town.watchers)
    kind = town.random.choice(("crash", "crash", "hang", "failing"))
    town.disturb("broken watcher", address, kind)
    town.curses[address] = Curse(kind, 0, town.clock.awake + draw_span(town))
    if process := town.pick(lambda p: p.address == address):
        process.end(1)


def freeze(town):
    working = town.random.random() < 0.5
    if process := town.pick(lambda p: bool(p.item) == working):
        town.disturb("freeze", process.address)
        process.freeze()
        # Often it thaws at about the time at which it is given up.
        spans = (town.random.uniform(8, 20) * MIN, draw_span(town), FOREVER)
        town.clock.after(town.random.choice(spans), process.thaw)


def mishap(town):
    """A hang, a step that is stuck, patrols that fail, a question, a turn that ends early."""
    working = town.random.random() < 0.7
    if process := town.pick(lambda p: p.MISHAPS and bool(p.item) == working):
        process.mishap = town.random.choice(process.MISHAPS)
        town.disturb(process.mishap, process.address)


def bad_item(town):
    random = town.random
    until = town.clock.awake + draw_span(town) if random.random() < 0.6 else FOREVER
    kind = random.choice(("crash", "crash", "hang", "set-up"))
    curse = Curse(kind, random.choice((1, 20, 4 * MIN, 15 * MIN)), until)
    town.disturb("bad item", "", str(curse))
    town.operator.sling(curse)


def bad_messages(town):
    span = town.random.uniform(0, LONGEST)
    until = town.clock.awake + span
    town.clock.after(span + 2 * LATEST, town.disturb, "late messages are in")
    everyone = ("boot", *town.watchers)
    for address in town.random.sample(everyone, town.random.randint(1, len(everyone))):
        town.disturb("bad messages", address)
        town.unlucky_until[address] = until
        if watcher := town.pick(lambda p, address=address: p.address == address):
            watcher.unsettle()


def store_outage(town):
    town.disturb("store outage")
    town.store_back_at = town.clock.awake + draw_span(town)


def api_outage(town):
    span = draw_span(town)
    town.disturb("API outage")
    town.api_back_at = town.clock.awake + span
    town.api_resets = (
        town.clock.wall() - town.clock.error + span if town.random.random() < 0.5 else None
    )


def daemon_away(town):
    """Killed, frozen, stopped with the whole town, or gone with it in a power cut."""
    daemon = town.daemon
    if not town.daemon_is_up or daemon.dies_in_next_step:
        return
    how = town.random.choice(("killed", "killed mid-step", "frozen", "down", "power cut"))
    town.disturb("daemon", how)
    if how == "frozen":
        daemon.freeze()
    elif how == "killed":
        daemon.end(-9)
    elif how == "killed mid-step":
        daemon.dies_in_next_step = True
    elif how == "down":
        daemon.shut_down()
        for run in (run for run in town.live if run.is_local):
            run.stop("shutdown")
        if town.cluster:
            town.cluster.shut_down()
    else:
        for process in [process for process in town.processes if process.is_local]:
            process.end(None)
    town.clock.after(draw_span(town), daemon.thaw if how == "frozen" else town.start_daemon)


def suspend(town):
    slept = town.random.uniform(MIN, 14 * HOUR)
    town.disturb("suspend", f"{slept:.0f}s")
    town.clock.suspend(slept)
    if town.random.random() < 0.5:
        town.clock.slept_monotonic += slept


def clock_step(town):
    set_clock_error(town, town.random.uniform(-LONGEST, LONGEST))
    town.clock.after(draw_span(town), set_clock_error, town, 0.0)


def set_clock_error(town, error):
    town.disturb("clock step", f"{error:+.0f}s")
    town.clock.error = error


def clashing_items(town):
    """They conflict, or pass alone and fail together; or one can never pass."""
    kind = town.random.choice(("line", "line", "number", "number", "flaw"))
    if town.repositories:
        rig = town.random.choice(list(town.repositories))
        town.disturb("clashing items", rig, kind)
        for _ in range(1 if kind == "flaw" else 2):
            town.operator.sling(Curse(kind, 0, 0), rig)


def push_by_hand(town):
    """The user adds work, reverts some, breaks the base for a while, or takes what has landed."""
    if not town.repositories:
        return
    random = town.random
    repo = random.choice(list(town.repositories.values()))
    how, tip = random.choice(("work", "revert", "flaw", "take")), repo.source[MAIN]
    town.disturb("push", repo.rig, how)
    piece = Piece(how, "user", town.disturbances)
    if how == "take":
        for branch in [other for other in repo.source.values() if repo.contains(other, tip)][-1:]:
            repo.move(MAIN, branch)
    elif how == "revert":
        last = repo.commits[tip].item
        repo.push_by_hand(remove=[piece for piece in repo.tree(tip) if piece.author == last])
    else:
        repo.push_by_hand(add=[piece])
    if how == "flaw":
        town.clock.after(draw_span(town), lambda: repo.push_by_hand(remove=[piece]))


def tests_cannot_run(town):
    town.disturb("the tests cannot run")
    town.tests_back_at = town.clock.awake + draw_span(town)


def operator_command(town):
    town.operator.command()


# With how often each comes, relative to the others.
KINDS = {
    crash: 4,
    mass_crash: 1,
    broken_watcher: 1,
    freeze: 3,
    mishap: 8,
    bad_item: 1,
    bad_messages: 2,
    store_outage: 1,
    api_outage: 1,
    daemon_away: 2,
    suspend: 1,
    clock_step: 1,
    clashing_items: 1,
    push_by_hand: 2,
    tests_cannot_run: 1,
    operator_command: 4,
}
