"""The MPI libraries, their settings on each link, and how to start a job on them."""
import os
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("PEERS", Path.home() / ".cache/farside-peers"))
AGENT = str(HERE / "two-hosts")


def prefixed(name: str) -> list[str]:
    root = PEERS / name
    return ["gcc", f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-Wl,--no-as-needed", "-lmpi"]


HOSTS = {  # compiler, launcher
    "ompi4": (["mpicc.openmpi"], "mpirun.openmpi"),
    "ompi5": (prefixed("ompi5"), f"{PEERS}/ompi5/bin/mpirun"),
    "mpich4": (["mpicc.mpich"], "mpiexec.mpich"),
    "mpich5": (prefixed("mpich5"), f"{PEERS}/mpich5/bin/mpiexec.hydra"),
    "impi": (prefixed("impi"), f"{PEERS}/impi/bin/mpiexec.hydra"),
}


@dataclass(frozen=True)
class Setup:
    name: str
    host: str
    env: dict[str, str]
    preload: str | None = None
    bare: str | None = None  # the same set-up without the drop-in


def ompi(**mca: str) -> dict[str, str]:
    return {f"OMPI_MCA_{key}": value for key, value in mca.items()}


def setups(link: str) -> list[Setup]:
    """The peers' configurations; the first of each host is the one the drop-in runs on."""
    intel = {"I_MPI_ROOT": f"{PEERS}/impi", "FI_PROVIDER_PATH": f"{PEERS}/impi/lib", "FI_PROVIDER": "tcp",
             "I_MPI_PIN": "0", "PATH": f"{PEERS}/impi/bin:{os.environ['PATH']}"}
    if link == "mixed":
        ucx = {"UCX_TLS": "self,sm,tcp"}
        return [
            Setup("ompi4", "ompi4", ompi(pml="ob1", btl="self,vader,tcp")),
            Setup("ompi5", "ompi5", ompi(pml="ob1", btl="self,sm,tcp", osc="^ucx")),
            Setup("mpich5", "mpich5", ucx | {"MPIR_CVAR_CH4_NETMOD": "ucx"}),
            Setup("impi", "impi", intel | {"I_MPI_FABRICS": "shm:ofi"}),
        ]
    if link != "tcp":
        ucx = {"UCX_TLS": "self,sm"}
        return [
            Setup("ompi4", "ompi4", ompi(pml="ob1", btl="self,vader")),
            Setup("ompi5", "ompi5", ompi(pml="ob1", btl="self,sm", osc="^ucx")),
            Setup("mpich4", "mpich4", ucx),
            Setup("mpich5", "mpich5", ucx | {"MPIR_CVAR_CH4_NETMOD": "ucx"}),
            Setup("impi", "impi", intel | {"I_MPI_FABRICS": "shm"}),
        ]
    ucx = {"UCX_TLS": "self,sm,tcp"}
    return [
        Setup("ompi4/pt2pt", "ompi4", ompi(pml="ob1", btl="self,vader,tcp", osc="pt2pt")),
        Setup("ompi5/rdma", "ompi5", ompi(pml="ob1", btl="self,sm,tcp", osc="rdma")),
        Setup("ompi5/ucx", "ompi5", ucx | ompi(pml="ucx", btl="self", osc="ucx", opal_common_ucx_tls="any",
                                               opal_common_ucx_devices="any")),
        Setup("mpich4/ucx", "mpich4", ucx),
        Setup("mpich5/ofi", "mpich5", {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}),
        Setup("mpich5/ucx", "mpich5", ucx | {"MPIR_CVAR_CH4_NETMOD": "ucx"}),
        Setup("impi/ofi", "impi", intel | {"I_MPI_FABRICS": "shm:ofi"}),
    ]


def job_line(setup: Setup, link: str, ranks: int) -> list[str]:
    """The words that start `ranks` ranks, up to the program: half on each host for tcp, else all on one."""
    near, far = {"tcp": (ranks // 2, ranks - ranks // 2), "mixed": (ranks, 1)}.get(link, (ranks, 0))
    hosts = f"near:{near}" + f",far:{far}" * bool(far)
    if setup.host.startswith("ompi"):
        agent = "plm_rsh_agent" if setup.host == "ompi4" else "plm_ssh_agent"
        options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--host", hosts, "--mca", agent, AGENT]
        options += ["--mca", "mpi_yield_when_idle", str(int(ranks > 2))]
    elif setup.host == "impi":
        places = ["near,far", "-ppn", str(near)] if far else ["near"]
        options = ["-hosts", *places, "-bootstrap", "ssh", "-bootstrap-exec", AGENT]
    else:
        options = ["-hosts", hosts, "-launcher", "ssh", "-launcher-exec", AGENT]
    pin = 'taskset -c $((${OMPI_COMM_WORLD_RANK:-$PMI_RANK} % 2))' if ranks == 2 else ""
    preload = [f"LD_PRELOAD={setup.preload}"] if setup.preload else []
    return [AGENT, HOSTS[setup.host][1], *options, "-n", str(near + far), "sh", "-c", f'exec {pin} env "$@"', "sh", *preload]


def start(setup: Setup, link: str, command: list[str], output: IO[str], ranks: int = 2) -> subprocess.Popen[bytes]:
    return subprocess.Popen([*job_line(setup, link, ranks), *command], env=os.environ | setup.env,
                            stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT, start_new_session=True)


def end(job: subprocess.Popen[bytes], seconds: float) -> bool:
    """Gives a job so long to end by itself; returns whether time ran out."""
    try:
        job.wait(seconds)
        return False
    except subprocess.TimeoutExpired:
        job.terminate()  # the launcher ends its ranks
        try:
            job.wait(5)
        except subprocess.TimeoutExpired:
            os.killpg(job.pid, signal.SIGKILL)
        return True


def launch(setup: Setup, link: str, program: Path | str, arguments: list[str], seconds: float,
           ranks: int = 2) -> tuple[str, bool]:
    """Runs one job; returns what it printed and whether time ran out."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        late = end(start(setup, link, [str(program), *arguments], output, ranks), seconds)
        output.seek(0)
        return output.read(), late


def build(host: str, source: Path, folder: Path) -> Path:
    program = folder / host
    if not program.exists():
        subprocess.run([*HOSTS[host][0], "-O2", "-w", "-pthread", f"-I{HERE}", str(source), "-o", str(program)], check=True)
    return program
