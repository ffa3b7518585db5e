"""Real one-node clusters for tests, each in a network and process namespace of its own.

Grid Engine cannot listen on loopback alone, so it gets a network that has nothing else. The file
system is shared with the tests; 127.0.0.1 and process ids are not. Whatever must talk to a job
over the network, such as a flow, its Prefect server or a Dask scheduler, therefore runs inside:

    def test_something(site):                      # or `gridengine`, or `slurm`
        site.run([sys.executable, "flow.py"], cwd=tmp_path).stdout
        server = site.start([...])                 # a Popen; stop it with site.stop(server)

Everything in a site ends when it closes, or when pytest dies.
"""

import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.conftest import require, wait_until
from tests.stranger import NOBODY

SLOTS = 16
# Slurm resolves no names unless there is an address other than 127.0.0.1. As process 1, bash
# reaps the daemons' orphans; it leaves when its input closes, and the kernel then ends the rest.
_FIRST_PROCESS = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo up && read -r"
_UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


class Site:
    """A namespace with a scheduler in it."""

    queue_system: str
    queue: str
    clients: tuple[str, ...]
    daemons: tuple[str, ...]

    def __init__(self, folder):
        for program in ("unshare", "nsenter", "ip", *self.clients, *self.daemons):
            require(shutil.which(program), program)
        probe = subprocess.run([*_UNSHARE, "true"], capture_output=True)
        require(os.geteuid() == 0 and probe.returncode == 0, "root access with namespaces")
        self.folder = folder
        self.environment = {"PREFECT_ENSEMBLE_QUEUE_SYSTEM": self.queue_system}
        self._search_path = os.environ["PATH"]

    def __enter__(self):
        self._holder = subprocess.Popen(
            [*_UNSHARE, "bash", "-c", _FIRST_PROCESS], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        try:
            assert self._holder.stdout.readline() == b"up\n"
            self._start_scheduler()
            self._write_relays()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._holder.communicate(timeout=60)

    def command(self, words, cwd="."):
        """The argument list that runs `words` inside, with the scheduler's variables set."""
        namespaces = f"/proc/{self._holder.pid}/ns"
        variables = self.environment | {"PATH": self._search_path}
        return [
            "nsenter",
            f"--net={namespaces}/net",
            f"--pid={namespaces}/pid_for_children",
            f"--mount={namespaces}/mnt",
            f"--wd={cwd}",
            "env",
            *(f"{name}={value}" for name, value in variables.items()),
            *map(str, words),
        ]

    def run(self, words, *, cwd=".", check=True, **options):
        """Like `subprocess.run`, inside, with the output captured as text."""
        done = subprocess.run(self.command(words, cwd), capture_output=True, text=True, **options)
        assert not (check and done.returncode), f"{words}:\n{done.stdout}{done.stderr}"
        return done

    def start(self, words, *, cwd=".", **options):
        """Like `subprocess.Popen`, inside."""
        return subprocess.Popen(self.command(words, cwd), start_new_session=True, **options)

    @staticmethod
    def stop(process, how=signal.SIGKILL):
        """Signal the process group of a `start`: nsenter itself passes no signal on."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, how)
        process.wait(60)

    def connect(self, monkeypatch):
        """Let this process, and its children, call the scheduler's clients from outside."""
        monkeypatch.setenv("PATH", f"{self.folder / 'relays'}{os.pathsep}{os.environ['PATH']}")
        for name, value in self.environment.items():
            monkeypatch.setenv(name, value)

    def client_calls(self):
        """The names of the clients that were called through `connect`, in order."""
        return (self.folder / "calls").read_text().split()

    def _write_relays(self):
        (self.folder / "relays").mkdir()
        (self.folder / "calls").touch()
        for client in self.clients:
            relay = self.folder / "relays" / client
            # A job of Grid Engine is inside already, and has this process's PATH.
            real = shlex.quote(shutil.which(client, path=self._search_path))
            relay.write_text(
                f'#!/bin/sh\n[ "$SGE_JOB_SPOOL_DIR" ] && exec {real} "$@"\n'
                f"echo {client} >>{shlex.quote(str(self.folder / 'calls'))}\n"
                f'exec {shlex.join(self.command([client]))} "$@"\n'
            )
            relay.chmod(0o755)

    def _start_daemon(self, *words):
        # A daemon may keep its output open, so a pipe would never reach its end.
        with (self.folder / "daemons.log").open("a") as log:
            subprocess.run(
                self.command(words), stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=True
            )


def _with_settings(text, **settings):
    """Grid Engine's `name value` lines, with some values replaced."""
    for name, value in settings.items():
        text, found = re.subn(rf"(?m)^{name}\s(.*\\\n)*.*$", f"{name} {value}", text)
        assert found, f"Grid Engine has no setting {name}"
    return text


class GridEngineSite(Site):
    """The queue all.q, with the parallel environment smp."""

    queue_system = "sge"
    queue = "all.q"
    clients = ("qsub", "qstat", "qdel", "qacct", "qconf")
    daemons = ("sge_qmaster", "sge_execd")

    def queued_ids(self):
        """The jobs that are waiting or running."""
        return set(re.findall(r"(?m)^ *(\d+) ", self.run(["qstat"]).stdout))

    def describe(self, job_id):
        return self.run(["qstat", "-j", job_id]).stdout

    def describe_to_a_stranger(self, job_id):
        """What `nobody` is told. Pytest's folders are private, so the cell is copied for that."""
        with tempfile.TemporaryDirectory() as root:
            Path(root).chmod(0o755)
            shutil.copytree(self.folder / "default/common", Path(root, "default/common"))
            stranger = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
            words = [*stranger, "env", f"SGE_ROOT={root}", "qstat", "-j", job_id]
            return self.run(words, cwd=root).stdout

    def delete(self, job_id):
        self.run(["qdel", job_id])

    @contextlib.contextmanager
    def time_limit(self, seconds):
        """The queue's own, for the jobs that start meanwhile."""
        self.run(["qconf", "-mattr", "queue", "h_rt", round(seconds), self.queue])
        try:
            yield
        finally:
            self.run(["qconf", "-mattr", "queue", "h_rt", "INFINITY", self.queue])

    def _start_scheduler(self):
        self.environment |= {
            "SGE_ROOT": str(self.folder),
            "SGE_CELL": "default",
            "SGE_QMASTER_PORT": "6444",
            "SGE_EXECD_PORT": "6445",
        }
        self._create_cell()
        self._start_daemon("sge_qmaster")
        wait_until(lambda: self.run(["qconf", "-sh"], check=False).returncode == 0, what="qmaster")
        self.run(["qconf", "-as", "localhost"])
        self._configure(
            "-Msconf",
            self.run(["qconf", "-ssconf"]).stdout,
            schedule_interval="0:0:1",
            flush_submit_sec=1,
            flush_finish_sec=1,
            job_load_adjustments="NONE",
        )
        self._configure(
            "-Ap",
            "pe_name smp\nslots 999\nallocation_rule $pe_slots\nurgency_slots min\n"
            "control_slaves FALSE\njob_is_first_task TRUE\naccounting_summary FALSE\n"
            "user_lists NONE\nxuser_lists NONE\nqsort_args NONE\n"
            "start_proc_args NONE\nstop_proc_args NONE\n",
        )
        self._configure(
            "-Aq",
            self.run(["qconf", "-sq"]).stdout,
            qname=self.queue,
            hostlist="localhost",
            slots=SLOTS,
            pe_list="smp",
            load_thresholds="NONE",
            shell="/bin/bash",
            shell_start_mode="unix_behavior",
            notify="00:00:30",
        )
        self._start_daemon("sge_execd")
        wait_until(
            lambda: re.search(r"(?m)^all\.q.* lx-\w+ *$", self.run(["qstat", "-f"]).stdout),
            what="the execution host",
        )

    def _create_cell(self):
        templates, tools = Path("/usr/share/gridengine"), Path("/usr/lib/gridengine")
        common, spool = self.folder / "default/common", self.folder / "spool"
        for folder in (common, spool / "db", spool / "qmaster", spool / "execd"):
            folder.mkdir(parents=True)
        for part in ("bin", "lib", "util", "utilbin"):
            (self.folder / part).symlink_to(Path("/var/lib/gridengine", part))
        (common / "act_qmaster").write_text("localhost\n")
        (common / "host_aliases").write_text(f"localhost {socket.gethostname()}\n")
        (common / "bootstrap").write_text(
            _with_settings(
                (templates / "default-bootstrap").read_text(),
                admin_user="none",
                ignore_fqdn="true",
                spooling_params=spool / "db",
                qmaster_spool_dir=spool / "qmaster",
            )
        )
        (self.folder / "global").write_text(
            _with_settings(
                (templates / "default-configuration").read_text(),
                execd_spool_dir=spool / "execd",
                min_uid=0,
                min_gid=0,
                mailer="/bin/true",
                load_report_time="00:00:02",
                reporting_params="accounting=true reporting=false flush_time=00:00:01 "
                "accounting_flush_time=00:00:00",
            )
        )
        self.run([tools / "spoolinit", "berkeleydb", "libspoolb", spool / "db", "init"])
        for kind, source in {
            "configuration": self.folder / "global",
            "complexes": templates / "util/resources/centry",
            "usersets": templates / "util/resources/usersets",
            "managers": "root",
        }.items():
            self.run([tools / "spooldefaults", kind, source])

    def _configure(self, flag, template, **settings):
        file = self.folder / f"qconf{flag}"
        file.write_text(_with_settings(template, **settings))
        self.run(["qconf", flag, file])


class SlurmSite(Site):
    """The partition debug, on a node with the feature x86. There is no accounting database."""

    queue_system = "slurm"
    queue = "debug"
    clients = ("sbatch", "squeue", "scancel", "scontrol", "sinfo")
    daemons = ("mungekey", "munged", "slurmctld", "slurmd")

    def queued_ids(self):
        """The jobs that are waiting or running."""
        return set(self.run(["squeue", "--noheader", "--format=%F"]).stdout.split())

    def describe(self, job_id):
        return self.run(["scontrol", "show", "job", job_id]).stdout

    def delete(self, job_id):
        self.run(["scancel", job_id])

    def _start_scheduler(self):
        self.environment |= {"SLURM_CONF": str(self.folder / "slurm.conf")}
        (self.folder / "slurm.conf").write_text(self._configuration())
        munge = self.folder / "munge"
        self.run(["mungekey", "--create", f"--keyfile={munge}.key"])
        files = [f"--{kind}-file={munge}.{kind}" for kind in ("key", "pid", "log", "seed")]
        self._start_daemon("munged", "--force", f"--socket={munge}.socket", *files)
        self._start_daemon("slurmctld")
        self._start_daemon("slurmd")
        node_state = ["sinfo", "--noheader", "--format=%t"]
        wait_until(lambda: self.run(node_state, check=False).stdout == "idle\n", what="the node")

    def _configuration(self):
        host = socket.gethostname().partition(".")[0]
        for name in ("state", "spool"):
            (self.folder / name).mkdir()
        settings = {
            "ClusterName": "tests",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "SlurmUser": "root",
            "AuthInfo": f"socket={self.folder}/munge.socket",
            "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
            "StateSaveLocation": self.folder / "state",
            "SlurmdSpoolDir": self.folder / "spool",
            "SlurmctldPidFile": self.folder / "slurmctld.pid",
            "SlurmctldLogFile": self.folder / "slurmctld.log",
            "SlurmdPidFile": self.folder / "slurmd.pid",
            "SlurmdLogFile": self.folder / "slurmd.log",
            "MailProg": "/bin/true",
            # No control groups, and more processors and memory than the machine has.
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "SlurmdParameters": "config_overrides",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            # Start jobs and forget them soon.
            "SchedulerParameters": "sched_interval=1,batch_sched_delay=0",
            "MinJobAge": 10,
            "ReturnToService": 2,
            "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs={SLOTS} RealMemory=16000 Features=x86",
            "PartitionName": f"{self.queue} Nodes=ALL Default=YES MaxTime=INFINITE State=UP",
        }
        return "".join(f"{name}={value}\n" for name, value in settings.items())
