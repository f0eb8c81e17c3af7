"""Submits packaging/gpubridge.sbatch to a Slurm of two machines, which are network namespaces."""

import json
import os
import shutil
import subprocess
import unittest
from pathlib import Path

import numpy
from harness import (
    ROOT,
    Case,
    Network,
    eventually,
    move_into_namespaces,
    run,
    skip,
    stand_in_gpus,
)

SCRIPT = ROOT / "packaging/gpubridge.sbatch"
MACHINES = ("n1", "n2")
# It enforces nothing, and does not set CUDA_VISIBLE_DEVICES, which the stand-in driver ignores.
SLURM_CONF = """\
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
MessageTimeout=60
ReturnToService=2
GresTypes=gpu
StateSaveLocation={folder}/slurm
SlurmdSpoolDir={folder}/slurm-%n
SlurmctldPidFile={folder}/slurm.pid
SlurmdPidFile={folder}/slurm-%n.pid
NodeName=n[1-2] CPUs=4 RealMemory=16384 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
"""
GRES_CONF = "Name=gpu File={folder}/nvidia[0-1] Flags=no_gpu_env\n"
WORK = """\
gpubridge status --json >status.json
gpubridge reduce values.npy --op sum >sum.txt
"""
# Its grain takes a while to stop, and is saved only then.
UNSAVED_WORK = """\
gpubridge call subject/k delay_stopping 2000
gpubridge call subject/k add_to_field 5
touch added
sleep 600
"""


class Slurm(Case):
    def start_slurm(self) -> None:
        network = Network(self)
        run("hostname", "head")
        network.resolve("head", Network.OWN_ADDRESS)
        self.addresses = [network.add_machine() for _ in MACHINES]
        for name, address in zip(MACHINES, self.addresses, strict=True):
            network.resolve(name, address)
        for name in ("nvidia0", "nvidia1"):
            Path(name).symlink_to("/dev/null")
        Path("slurm.conf").write_text(SLURM_CONF.format(folder=self.folder))
        Path("gres.conf").write_text(GRES_CONF.format(folder=self.folder))
        os.environ["SLURM_CONF"] = str(self.folder / "slurm.conf")
        self.start("slurmctld", "-D")
        for name, address in zip(MACHINES, self.addresses, strict=True):
            self.start(*network.enter(address, name), "slurmd", "-D", "-N", name)

        def states() -> str:
            return subprocess.run(
                ["sinfo", "-ho", "%D %t"], check=False, capture_output=True, text=True
            ).stdout

        eventually(lambda: states() == "2 idle\n", "Slurm's machines")

    def submit(self, script: Path, work: str) -> str:
        """Returns the job's number."""
        small = ["--cpus-per-task=1", "--mem=2G"]
        environment = stand_in_gpus(2) | {
            "GPUBRIDGE_NODE_TIMEOUT": "1m",
            "GPUBRIDGE_SAVES": "saves",
        }
        command = ["sbatch", "--parsable", *small, str(script), "sh", "-ec", work]
        return str(self.start(*command, environment=environment).answer())

    def finish(self, job: str) -> tuple[int, str]:
        """Its exit status and output."""
        eventually(lambda: run("squeue", "-h") == "", "the job's end")
        shown = run("scontrol", "show", "job", job)
        print(output := Path(f"slurm-{job}.out").read_text())
        return int(shown.partition(" ExitCode=")[2].partition(":")[0]), output

    def test_a_job_gets_a_cluster_of_what_it_asked_for(self) -> None:
        self.start_slurm()
        numpy.save("values.npy", numpy.arange(1001))
        status, output = self.finish(self.submit(SCRIPT, WORK))
        self.assertEqual(status, 0)
        self.assertNotIn("error:", output)
        self.assertEqual(Path("sum.txt").read_text(), "500500\n")
        nodes = json.loads(Path("status.json").read_text())["nodes"]
        for address in self.addresses:
            here = [node for node in nodes if node["address"].startswith(f"{address}:")]
            devices = {device["name"]: device for node in here for device in node["devices"]}
            self.assertCountEqual(devices, ["cpu", "cuda:0"] if stand_in_gpus(2) else ["cpu"])
            self.assertEqual(devices["cpu"]["compute_units"], 1)
            self.assertLess(devices["cpu"]["memory_bytes"], 2 << 30)
        self.assertEqual(list(Path().glob("gpubridge-*/tls")), [])

        self.check_that_a_cancelled_job_saves()

    def check_that_a_cancelled_job_saves(self) -> None:
        with_grains = Path("grains.sbatch")
        with_grains.write_text(SCRIPT.read_text().replace("gpubridge node ", "saving_node "))
        job = self.submit(with_grains, UNSAVED_WORK)
        eventually(Path("added").exists, "the job's calls")
        run("scancel", job)
        self.finish(job)
        job = self.submit(with_grains, "exit $(gpubridge call subject/k add_to_field 2)")
        self.assertEqual(self.finish(job)[0], 7)


if __name__ == "__main__":
    if not all(shutil.which(name) for name in ("slurmctld", "slurmd", "sbatch")):
        skip("Slurm is not installed; Debian has it in slurmctld, slurmd and slurm-client")
    if os.geteuid() != 0:
        skip("Slurm's daemons need root")
    move_into_namespaces()
    unittest.main(verbosity=2)
