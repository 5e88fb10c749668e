"""The operator: slings work, gives commands, and sometimes answers an alert."""

from gtd.alerts import mail
from gtd.api import agents, watchers
from gtd.api import rigs as rig_commands
from gtd.base.errors import GtdError
from gtd.town import addresses, holds, rigs
from gtd.town.addresses import MAYOR
from gtd.wire.messages import Look
from gtd.work import attempts, items, questions
from gtd.work.options import Options
from tests.simulator.machine import HOUR, MIN, Process


class Command(Process):
    """One run of gtctl. It may fail, as when the store or the daemon is away."""

    def __init__(self, town, function, *arguments):
        super().__init__(town, "gtctl", 0.0)
        self._function, self._arguments = function, arguments
        self.result = self.error = None

    def life(self):
        try:
            self.result = self._function(*self._arguments)
        except GtdError as error:
            self.error = error


class Operator:
    def __init__(self, town):
        self._town, self._random = town, town.random
        self._present = True
        self._slung = []

    @property
    def _context(self):
        return self._town.context

    def sling(self, curse=None, rig=None):
        Command(self._town, self._sling, curse, rig)

    def _sling(self, curse, rig):
        town, random, context = self._town, self._random, self._context
        others = [item.id for item in context.store.work().items]
        rig = rig or random.choice(town.rigs)
        if not curse and town.settings.rig(rig).agent_reviews and random.random() < 0.2:
            attempts.add(context, rig, "Do it.", 2, after=(), options=Options(), delay=None)
            context.daemon.hint(Look(addresses.witness(rig)))
            return
        item = items.add(
            context,
            rig,
            "Do it.",
            steps=["A step."] * random.choice((0, 0, 0, 2, 3)),
            after=[random.choice(others)] if others and random.random() < 0.2 else [],
            options=Options(priority=random.randint(0, 4)),
        )
        self._slung.append(item.id)
        town.curses[item.id] = curse
        if random.random() < 0.15:
            blocked = [item.steps[-1].id if item.steps else item.id]
            if random.random() < 0.7:
                items.add_gate(context, "timer", blocked, delay=random.uniform(0, 2 * HOUR))
            else:
                items.add_gate(context, "command", blocked, command=["true"])
        items.release(context, item)
        context.daemon.hint(Look(addresses.witness(item.rig)))

    def command(self):
        holding = (self._stop, self._stop, self._hold_rig, self._pause, self._start_mayor)
        commands = (*holding, self._restart, self._cancel, self._reopen, self._mail, self._mail)
        Command(self._town, self._random.choice(commands))

    def _later(self, function, *arguments):
        def if_present():
            if self._present:
                Command(self._town, function, *arguments)

        self._town.clock.after(self._random.uniform(MIN, 3 * HOUR), if_present)

    def _stop(self):
        if run := self._town.pick(lambda run: run.address != MAYOR):
            self._town.disturb("stop", run.address)
            self._later(self._start, run.address)
            agents.stop(self._context, run.address)

    def _start(self, address):
        self._town.disturb("start", address)
        agents.start(self._context, address)

    def _start_mayor(self):
        self._start(MAYOR)

    def _restart(self):
        if run := self._town.pick():
            self._town.disturb("restart", run.address)
            agents.start(self._context, run.address, anew=True)

    def _hold_rig(self):
        rig = self._random.choice(self._town.rigs)
        self._later(self._set_rig, rig, "active")
        self._set_rig(rig, self._random.choice(("parked", "docked")))

    def _set_rig(self, rig, state):
        self._town.disturb(state, rig)
        self._town.rig_changed_at[rig] = self._town.clock.awake
        rig_commands.set_state(self._context, rigs.get(self._context.town, rig), state)

    def _pause(self):
        self._later(self._set_paused, False)
        self._set_paused(True)

    def _set_paused(self, paused):
        self._town.disturb("pause" if paused else "resume")
        watchers.set_paused(self._context, paused)

    def _cancel(self):
        if unfinished := self._context.store.work().items:
            item = self._random.choice(unfinished)
            self._town.disturb("cancel", item.id)
            if self._random.random() < 0.5:  # Second thoughts, perhaps while its run is ending.
                delay = self._random.uniform(0, 5)
                self._town.clock.after(delay, Command, self._town, self._reopen, item.id)
            items.end(self._context, item, "cancelled", "", dry_run=False)

    def _reopen(self, name=None):
        known = [items.get(self._context, other) for other in ([name] if name else self._slung)]
        if closed := [item for item in known if item.status == "closed"]:
            item = self._random.choice(closed)
            self._town.disturb("reopen", item.id)
            items.reopen(self._context, item, "Again.")
            self._context.daemon.hint(Look(addresses.witness(item.rig)))

    def _mail(self):
        if reader := self._town.pick(lambda run: run.item or run.address == MAYOR):
            mail.send(self._context, reader.address, "Hello.", None)

    def hear_of(self, alert):
        if self._random.random() < 0.7:
            self._later(self._see_to, alert)

    def _see_to(self, alert):
        town = self._town
        for run in town.live:
            if run.address == alert.agent and getattr(run, "asking", False):
                town.disturb("answer", run.address)
                run.answer()
        item = alert.item and items.get(self._context, alert.item)
        if item and item.phase == "asking":
            town.disturb("answer", item.id)
            questions.answer(self._context, item, "This one.")
            self._context.daemon.hint(Look(addresses.witness(item.rig)))
        elif item and item.blocked_reason:
            town.disturb("retry", item.id)
            items.retry(self._context, item)
            self._context.daemon.hint(Look(addresses.witness(item.rig)))

    def leave(self):
        """Set the watchers going again. Holds on polecats and rigs stay for good."""
        self._present = False
        for address in sorted(holds.read(self._context.town).stopped):
            if addresses.role_of(address) != "polecat":
                Command(self._town, self._start, address)
        Command(self._town, self._set_paused, False)
