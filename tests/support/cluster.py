"""A real Nomad cluster on this machine: one server and two workers, as contrib/nomad sets them up.

Each has network, PID and mount namespaces and a disk of its own. They meet on a bridge within the
caller's private namespace, which has no route out. The town is the caller, at TOWN.
"""

import json
import os
import shlex
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from gtd.runs.nomad.jobs import town_id
from tests.support import sandbox
from tests.support.town import BIN, PATIENCE, is_running, wait_for

ROOT = Path(__file__).parents[2]
NOMAD = ROOT / ".tools/nomad/bin/nomad"
CONTRIB = ROOT / "contrib/nomad"
TOWN, SERVER = "10.77.0.1", "10.77.0.2"
# Where each machine has its own disk.
DISK = Path("/mnt")
_BRIDGE = "gtd-cluster"
# Root's Nomad insists on cgroups.
_AS_ORDINARY_USER = ("unshare", "--map-user=65534", "--map-group=65534")
_INIT = """
import os, signal
print(flush=True)
while True:
    try:
        os.wait()
    except ChildProcessError:
        signal.sigtimedwait([signal.SIGCHLD], 1)
"""


def _ip(*words):
    subprocess.run([_program("ip"), *words], check=True, timeout=PATIENCE)


def _program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")


def lacks():
    """Why no cluster can be made here; empty if one can."""
    if not NOMAD.exists():
        return "Nomad is not installed; run: .ci/install-conda nomad nomad 1.11.3"
    if not sandbox.is_inside():
        return "Nomad is only run in a private namespace: unshare -pf --mount-proc -n"
    return next((f"{p} is not installed" for p in ("ip", "nsenter") if not _program(p)), "")


class Machine:
    def __init__(self, cluster, name, number, config):
        self.cluster, self.name, self.address = cluster, name, f"10.77.0.{number}"
        self.disk, self._link = cluster.folder / "disks" / name, f"gtd{number}"
        (self.disk / "home").mkdir(parents=True)
        self._config = config
        self._outer = self._nomad = None
        self.env = {
            "PATH": os.pathsep.join(map(str, [BIN, *cluster.programs, os.defpath])),
            "HOME": str(DISK / "home"),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "CHECKPOINT_DISABLE": "1",
        }

    def power_on(self):
        hidden = ["/sys/fs/cgroup", self.cluster.folder / "disks", *self.cluster.hidden]
        script = [
            shlex.join(["mount", "--bind", str(self.disk), str(DISK)]),
            *(shlex.join(["mount", "-t", "tmpfs", "none", str(path)]) for path in hidden),
            shlex.join(["hostname", self.name]),
            shlex.join(["exec", sys.executable, "-IS", "-c", _INIT]),
        ]
        namespaces = ["unshare", "-p", "-f", "-n", "-u", "--mount-proc", "--kill-child"]
        self._outer = subprocess.Popen(
            [*namespaces, "sh", "-ec", "\n".join(script)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=self.env,
            cwd="/",
            start_new_session=True,
        )
        with self._outer.stdout as ready:
            assert (said := ready.readline()) == b"\n", f"{self.name} did not start: {said}"
        self._init = psutil.Process(self._outer.pid).children()[0]
        inner = ("name", "eth0", "address", f"02:00:00:00:00:0{self.address[-1]}")
        _ip("link", "add", self._link, "type", "veth", "peer", *inner, "netns", str(self._init.pid))
        _ip("link", "set", self._link, "master", _BRIDGE, "up")
        for words in ("link set lo up", f"addr add {self.address}/24 dev eth0", "link set eth0 up"):
            self.run(_program("ip"), *words.split())
        self.start_nomad()

    def command(self, *argv):
        return ["nsenter", "-t", str(self._init.pid), "-p", "-m", "-n", "-u", "--", *map(str, argv)]

    def run(self, *argv, env=None):
        return subprocess.check_output(
            self.command(*argv), env=self.env | (env or {}), text=True, timeout=PATIENCE
        )

    def start_nomad(self):
        files = (f"-config={path}" for path in self._config(self))
        with (self.disk / "nomad.log").open("ab") as log:
            self._nomad = subprocess.Popen(
                self.command(*_AS_ORDINARY_USER, NOMAD, "agent", *files),
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill_nomad(self):
        for agent in psutil.Process(self._nomad.pid).children():
            agent.kill()
        self._nomad.wait(PATIENCE)

    def cut_off(self):
        _ip("link", "set", self._link, "down")

    def reconnect(self):
        _ip("link", "set", self._link, "up")

    def lose_power(self):
        """The link goes first, so that no dying process can say goodbye."""
        _ip("link", "del", self._link)
        self._init.send_signal(signal.SIGKILL)
        self._nomad.wait(PATIENCE)
        self._outer.wait(PATIENCE)
        self._outer = None

    def restore(self):
        """Undo whatever was done to it."""
        if self._outer is None:
            self.power_on()
        self.reconnect()
        if not is_running(self._nomad.pid):
            self.start_nomad()

    def processes(self):
        """By the pid that each has on this machine."""
        found, ours = {}, os.readlink(f"/proc/{self._init.pid}/ns/uts")
        for process in psutil.process_iter():
            with suppress(OSError, StopIteration, IndexError):  # nsenter is half outside.
                if os.readlink(f"/proc/{process.pid}/ns/uts") == ours:
                    status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
                    pids = next(line for line in status if line.startswith("NSpid")).split()
                    found[int(pids[2])] = process
        return found

    def titled(self, title):
        found = []
        for process in self.processes().values():
            with suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith(title):
                    found.append(process)
        return found

    def traffic(self):
        """The bytes that have passed its link, both ways."""
        counters = psutil.net_io_counters(pernic=True)[self._link]
        return counters.bytes_sent + counters.bytes_recv


class Cluster:
    """The machines cannot see the `hidden` folders. They share `window` with the caller."""

    def __init__(self, hidden, programs=(), mhz=20_000, megabytes=32_000):
        assert not lacks(), lacks()
        self.folder = Path(tempfile.mkdtemp(prefix="gtd-cluster-", dir="/tmp"))
        self.hidden, self.programs, self._size = hidden, programs, (mhz, megabytes)
        self.window = self.folder / "window"
        self.window.mkdir()
        self.server = Machine(self, "server", 2, self._server_config)
        self.workers = {
            name: Machine(self, name, number, self._worker_config)
            for number, name in enumerate(("ant", "bee"), start=3)
        }
        self.env = {
            "NOMAD_ADDR": f"https://{SERVER}:4646",
            "NOMAD_NAMESPACE": "gtd",
            "NOMAD_CACERT": str(self.folder / "nomad-agent-ca.pem"),
            "NOMAD_CLIENT_CERT": str(self.folder / "global-cli-nomad.pem"),
            "NOMAD_CLIENT_KEY": str(self.folder / "global-cli-nomad-key.pem"),
        }
        self._admin = ""

    @property
    def machines(self):
        return [self.server, *self.workers.values()]

    def start(self):
        _ip("link", "add", _BRIDGE, "address", "02:00:00:00:00:01", "type", "bridge")
        _ip("addr", "add", f"{TOWN}/24", "dev", _BRIDGE)
        _ip("link", "set", _BRIDGE, "up")
        self._make_certificates()
        self.server.power_on()
        self._admin = wait_for(lambda: self._try("POST", "acl/bootstrap"), "Nomad")["SecretID"]
        # Only now: a worker that finds no leader waits long before it tries again.
        for worker in self.workers.values():
            worker.power_on()
        self.ask("POST", "namespace/gtd", {"Name": "gtd"})
        rules = (CONTRIB / "policy.hcl").read_text()
        self.ask("POST", "acl/policy/gtd", {"Name": "gtd", "Rules": rules})
        token = self.ask("POST", "acl/token", {"Type": "client", "Policies": ["gtd"]})
        self.env["NOMAD_TOKEN"] = token["SecretID"]
        self.await_workers()
        return self

    def _make_certificates(self):
        server = f"-server -additional-ipaddress {SERVER}"
        steps = ["ca create", *(f"cert create {kind}" for kind in (server, "-client", "-cli"))]
        script = "".join(f"{shlex.quote(str(NOMAD))} tls {step}\n" for step in steps)
        subprocess.run(
            ["unshare", "-m", "sh", "-ec", f"mount -t tmpfs none /sys/fs/cgroup\n{script}"],
            cwd=self.folder,
            env=self.server.env | {"HOME": str(self.folder)},
            check=True,
            capture_output=True,
            timeout=PATIENCE,
        )

    def _config(self, machine, name, further):
        """The file in contrib/nomad with this cluster's paths, and a file with the rest."""
        text = (CONTRIB / name).read_text().replace("/etc/nomad.d", str(self.folder))
        text = text.replace("/var/lib/nomad", str(DISK / "nomad")).replace("SERVER", SERVER)
        (machine.disk / name).write_text(text)
        (machine.disk / "own.hcl").write_text(further)
        return [DISK / name, DISK / "own.hcl"]

    def _server_config(self, machine):
        return self._config(machine, "server.hcl", "")

    def _worker_config(self, machine):
        further = f"""client {{
          network_interface = "eth0"
          cpu_total_compute = {self._size[0]}
          memory_total_mb = {self._size[1]}
          gc_max_allocs = 1000
        }}"""
        return self._config(machine, "worker.hcl", further)

    def ask(self, method, path, body=None):
        """A call as the cluster's administrator."""
        tls = ssl.create_default_context(cafile=self.env["NOMAD_CACERT"])
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        tls.load_cert_chain(self.env["NOMAD_CLIENT_CERT"], self.env["NOMAD_CLIENT_KEY"])
        request = urllib.request.Request(
            f"{self.env['NOMAD_ADDR']}/v1/{path}{'&' if '?' in path else '?'}namespace=gtd",
            None if body is None else json.dumps(body).encode(),
            {"X-Nomad-Token": self._admin},
            method=method,
        )
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        with urllib.request.build_opener(*handlers).open(request, timeout=PATIENCE) as reply:
            return json.loads(reply.read() or "null")

    def _try(self, *call):
        with suppress(OSError):
            return self.ask(*call)
        return None

    def jobs(self):
        return [job["ID"] for job in self.ask("GET", "jobs")]

    def _node(self, worker):
        return next(node for node in self.ask("GET", "nodes") if node["Name"] == worker.name)

    def state_of(self, worker):
        return self._node(worker)["Status"]

    @contextmanager
    def drained(self, worker):
        drain = f"node/{self._node(worker)['ID']}/drain"
        self.ask("POST", drain, {"DrainSpec": {"Deadline": -1}})
        try:
            yield
        finally:
            self.ask("POST", drain, {"DrainSpec": None, "MarkEligible": True})

    def await_workers(self):
        def ready():
            nodes = self._try("GET", "nodes") or []
            return {node["Name"] for node in nodes if node["Status"] == "ready"} == {*self.workers}

        wait_for(ready, "the workers to join")

    def mend(self):
        for machine in self.machines:
            machine.restore()
        self.await_workers()

    def jobs_of(self, town):
        return [job for job in self.jobs() if job.startswith(f"gtd-{town_id(town.paths)}-")]

    def worker_of(self, town, who):
        """The machine on which an agent is at work, once it is."""
        return self.workers[town.working(who)["host"]]

    def admit(self, town, **nomad):
        """Let a test town use this cluster. Its marks are all that it shares with the workers."""
        town.marks = Path(tempfile.mkdtemp(dir=self.window))
        town.env |= self.env | {"MARKS": str(town.marks)}
        with socket.create_server((TOWN, 0)) as free:
            port = free.getsockname()[1]
        town.configure(nomad={"cpu": 100, "memory": "100MiB"})
        town.configure(nomad={"advertise": f"{TOWN}:{port}", "env": ["MARKS"], **nomad})
        return town

    def close(self):
        for machine in self.machines:
            if machine._outer:
                machine.lose_power()
        _ip("link", "del", _BRIDGE)
        shutil.rmtree(self.folder)
