"""Starts a function on several ranks with an MPI's own launcher, on one host or on two."""

import contextlib
import os
import shutil
import subprocess
import sys
import time

import pytest

MPIS = ["openmpi", "mpich"]
TIME_LIMIT = 120


def launcher(mpi):
    if not shutil.which(f"mpirun.{mpi}"):
        pytest.skip(f"mpirun.{mpi} is not installed: run bindings/python/install_mpi.sh as root")
    options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    return [f"mpirun.{mpi}", *(options if mpi == "openmpi" else [])]


def run_job(command, ranks, function, *args, **env):
    """Like `run_fresh`. Returns the status and all the output, and fails if the job hangs."""
    module = function.__module__
    code = f"import {module}; {module}.{function.__name__}(*{args!r})"
    env |= {"PYTHONPATH": os.path.dirname(os.path.dirname(__file__)), "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        [*command, "-n", str(ranks), sys.executable, "-c", code],
        env=os.environ | env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output, _ = job.communicate(timeout=TIME_LIMIT)
        except subprocess.TimeoutExpired:
            # Told this way, a launcher ends its ranks too.
            job.terminate()
            pytest.fail(f"the job hung:\n{job.communicate(timeout=30)[0]}")
    return job.returncode, output


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


class TwoHosts:
    """Two network namespaces, joined by one cable and by nothing else."""

    ADDRESSES = ["10.77.0.1", "10.77.0.2"]

    def __init__(self, cleanup, folder):
        self.names = [f"remx-{os.getpid()}-{i}" for i in range(2)]
        for name in self.names:
            ip("netns", "add", name)
            cleanup.callback(ip, "netns", "delete", name)
        first, second = self.names
        ip("-n", first, "link", "add", "cable", "type", "veth", "peer", "cable", "netns", second)
        for name, address in zip(self.names, self.ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
            for device in ["lo", "cable"]:
                ip("-n", name, "link", "set", device, "up")
        # Linux takes up to a second to see the carrier, and until then MPICH passes the cable over.
        deadline = time.monotonic() + TIME_LIMIT
        while any("state UP" not in ip("-n", name, "link", "show", "cable") for name in self.names):
            assert time.monotonic() < deadline, "the cable did not come up"
            time.sleep(0.05)
        # Stands in for ssh. A name of its own keeps MPI from taking the second host for the first.
        self.shell = folder / "remote_shell"
        self.shell.write_text(
            "#!/bin/sh\n"
            'while [ "${1#-}" != "$1" ]; do shift; done\n'
            "shift\n"
            f'exec ip netns exec {second} unshare --uts sh -c "hostname second; $*"\n'
        )
        self.shell.chmod(0o755)
        subprocess.run([self.shell, "second", "true"], check=True, capture_output=True, text=True)

    def launcher(self, mpi):
        hosts, shell = ",".join(self.ADDRESSES), str(self.shell)
        options = {
            "openmpi": ["--host", hosts, "--mca", "plm_rsh_agent", shell]
            + ["--mca", "pml", "ob1", "--mca", "btl", "tcp,self"],
            "mpich": ["-hosts", hosts, "-launcher", "rsh", "-launcher-exec", shell]
            + ["-iface", "cable", "-genv", "UCX_TLS", "tcp,self"],
        }
        return ["ip", "netns", "exec", self.names[0], *launcher(mpi), *options[mpi]]

    def bytes_sent(self):
        counter = "/sys/class/net/cable/statistics/tx_bytes"
        return int(ip("netns", "exec", self.names[0], "cat", counter))


@contextlib.contextmanager
def two_hosts(folder):
    with contextlib.ExitStack() as cleanup:
        try:
            hosts = TwoHosts(cleanup, folder)
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"network namespaces cannot be made: {getattr(error, 'stderr', error)}")
        yield hosts
