"""How nodes with one command line find each other, and what they take of their machine."""

import http.client
import os
import re
import signal
import socket
import unittest
from pathlib import Path
from typing import Any

from harness import PATIENCE_S, Case, Environment, Program, Word, eventually, stand_in_gpus

SLOW = {"GPUBRIDGE_NODE_TIMEOUT": "1m"}
MIB = 1 << 20


class Nodes(Case):
    def node(
        self,
        *flags: Word,
        listen: str = "127.0.0.1:0",
        environment: Environment | None = None,
    ) -> Program:
        """One with grains."""
        environment = SLOW | (environment or {"GPUBRIDGE_DEVICES": "cpu"})
        return self.start("saving_node", "--listen", listen, *flags, environment=environment)

    def member(self, *flags: Word, listen: str = "127.0.0.1:0") -> Program:
        return self.node("--rendezvous=cluster", "--data-dir=data", *flags, listen=listen)

    def status(self, *flags: Word) -> Program:
        return self.start("gpubridge", "status", "--json", *flags, environment=SLOW)

    def waiter(self, count: int) -> Program:
        return self.status("--rendezvous=cluster", f"--wait-for={count}")

    def add(self, key: str, amount: int) -> Any:
        call = ["call", "--json", "--rendezvous=cluster", f"subject/{key}", "add_to_field"]
        return self.start("gpubridge", *call, str(amount), environment=SLOW).answer()["answer"]

    def check_one_cluster(self, status: Program, nodes: list[Program]) -> None:
        started = [node.address() for node in nodes]
        listed = status.answer()["nodes"]
        self.assertCountEqual([each["address"] for each in listed], started)
        self.assertEqual(sum(each["holds_store"] for each in listed), 1)

    def check_refused(self, program: Program, status: int, text: str) -> None:
        self.assertEqual(program.finish(), status, program.errors())
        self.assertIn(text, program.errors())

    def free_port(self) -> int:
        """Linux picks it for nobody else, but lets a node ask for it."""
        holder = socket.socket()
        self.addCleanup(holder.close)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return int(holder.getsockname()[1])


class Rendezvous(Nodes):
    def test_nodes_that_start_at_once_form_one_cluster_and_so_do_the_next_jobs(self) -> None:
        for _ in range(2):
            status = self.waiter(6)
            nodes = [self.member() for _ in range(6)]
            self.check_one_cluster(status, nodes)
            self.assertEqual([node.errors() for node in nodes], [""] * 6)
            self.assertEqual([path.name for path in Path().glob("cluster*")], ["cluster"])
            for node in nodes:
                node.stop(signal.SIGKILL)

    def test_an_old_file_leads_nobody_to_the_cluster_that_has_its_address(self) -> None:
        Path("cluster").touch()
        address = f"127.0.0.1:{self.free_port()}"
        earlier = self.member(listen=address)
        self.assertEqual(earlier.address(), Path("cluster").read_text().split()[0])
        earlier.stop(signal.SIGKILL)
        stranger = self.node("--in-memory", listen=address)
        stranger.address()

        self.check_refused(self.status("--rendezvous=cluster"), 1, "another has its address")
        self.check_one_cluster(self.waiter(2), [self.member(), self.member()])
        self.check_one_cluster(self.status("--cluster", address), [stranger])

    def test_the_others_keep_the_place_of_a_first_node_that_restarts(self) -> None:
        first = self.member(listen=f"127.0.0.1:{self.free_port()}")
        address = first.address()
        second = self.member()
        second.address()
        self.assertEqual(self.add("k", 5), 5)
        self.assertEqual(first.stop(), 0)

        touched = Path("cluster").stat().st_ctime_ns
        eventually(lambda: Path("cluster").stat().st_ctime_ns != touched, "the second's touch")
        elsewhere = self.member("--join-time=1ms", listen="127.0.0.2:0")
        self.check_refused(elsewhere, 1, f"whose first node is {address}")

        again = self.member()
        self.assertEqual(again.address(), address)
        self.check_one_cluster(self.waiter(2), [again, second])
        self.assertEqual(self.add("k", 1), 6)

    def test_a_first_node_that_is_out_of_reach_is_not_replaced(self) -> None:
        first = self.member(f"--advertise=127.0.0.1:{self.free_port()}")
        first.address()
        record = Path("cluster").read_text()
        other = self.member("--join-time=1ms", listen="127.0.0.2:0")
        self.check_refused(other, 1, "cannot reach 127.0.0.1")
        twin = self.member("--join-time=1ms", f"--advertise={record.split()[0]}")
        self.check_refused(twin, 1, "this node has the same address")
        self.assertEqual(Path("cluster").read_text(), record)

        Path("cluster").unlink()
        eventually(lambda: "has been removed" in first.errors(), "a warning")
        self.assertEqual(first.stop(), 0)

    def test_mistakes(self) -> None:
        Path("notes").write_text("mine")
        for flags, status, text in [
            (["--rendezvous=notes"], 2, "notes is not a rendezvous file"),
            (["--rendezvous", ""], 2, "expected a file"),
            (["--rendezvous=absent/cluster"], 1, "is not in a folder"),
            (["--rendezvous=cluster", "--join=127.0.0.1:1"], 2, "excludes --join"),
        ]:
            self.check_refused(self.node(*flags), status, text)
        self.check_refused(self.member(listen="0.0.0.0:0"), 2, "not a loopback address")
        self.assertEqual(Path("notes").read_text(), "mine")
        self.assertFalse(Path("cluster").exists())

        for flags, status, text in [
            (["--rendezvous=cluster", "--cluster=127.0.0.1:1"], 2, "exclude each other"),
            (["--rendezvous=cluster", "--nodes=2"], 2, "exclude each other"),
            (["--wait-for=2"], 2, "name a running cluster"),
            (["--rendezvous=cluster", "--wait-for=2", "--timeout=10ms"], 1, "0 of 2 nodes serve"),
        ]:
            self.check_refused(self.status(*flags), status, text)


class Joining(Nodes):
    def test_the_node_that_is_told_to_join_itself_founds_the_cluster(self) -> None:
        port = self.free_port()
        flags = [f"--join=localhost:{port}", f"--join-time={PATIENCE_S}s", "--data-dir=data"]
        status = self.status(f"--cluster=127.0.0.1:{port}", "--wait-for=3")
        nodes = [self.node(*flags, listen=f"127.0.0.{last}:{port}") for last in (3, 2, 1)]
        self.check_one_cluster(status, nodes)
        self.assertEqual([node.errors() for node in nodes], [""] * 3)

        member = self.node("--join", nodes[2].address())
        member.address()
        nodes[2].stop(signal.SIGKILL)
        by_another = self.node("--join", member.address(), listen=nodes[2].address())
        self.check_refused(by_another, 2, "would hold the cluster store")

    def test_a_command_may_wait_for_its_own_nodes(self) -> None:
        for count, flags in [(1, []), (2, ["--nodes=2"])]:
            status = self.status(f"--wait-for={count}", "--devices=cpu", *flags)
            self.assertEqual(len(status.answer()["nodes"]), count)


class Limits(Nodes):
    def test_the_affinity_bounds_the_threads(self) -> None:
        core = str(min(os.sched_getaffinity(0)))
        status = self.start("taskset", "-c", core, "gpubridge", "status", "--json", "--devices=cpu")
        self.assertEqual(status.answer()["nodes"][0]["devices"][0]["compute_units"], 1)

    def test_the_memory_bounds_the_compilers(self) -> None:
        job = {"GPUBRIDGE_DEVICES": "cpu", "SLURMD_NODENAME": "n1", "SLURM_MEM_PER_NODE": "2000"}
        node = self.node("--in-memory", "--http=0", environment=job)
        node.address()
        asked = http.client.HTTPConnection(node.output().split("//")[1].strip(), timeout=PATIENCE_S)
        self.addCleanup(asked.close)

        def compilers() -> list[str]:
            asked.close()
            asked.request("GET", "/metrics")
            return re.findall(
                r"\ngpubridge_compilers{.*} (\d+)", asked.getresponse().read().decode()
            )

        # A process that takes over a second to answer has no counts.
        found: list[str] = []
        eventually(lambda: found.extend(compilers()) or found, "the node's metrics")
        self.assertEqual(found, ["1"])

    @unittest.skipUnless(stand_in_gpus(1), "this build has no CUDA")
    def test_a_node_takes_what_slurm_gave_it_and_counts_once(self) -> None:
        job = stand_in_gpus(3) | {
            "SLURMD_NODENAME": "n1",
            "SLURM_CPUS_PER_TASK": "1",
            "SLURM_MEM_PER_NODE": "1024",
            "SLURM_STEP_GPUS": "0,2",
        }
        status = self.waiter(1)
        self.node("--rendezvous=cluster", environment=job)
        found = {one["name"]: one for each in status.answer()["nodes"] for one in each["devices"]}
        self.assertCountEqual(found, ["cpu", "cuda:0", "cuda:2"])
        self.assertEqual(found["cpu"]["compute_units"], 1)
        self.assertEqual(found["cpu"]["memory_bytes"], 704 * MIB)
        too_few = self.status("--rendezvous=cluster", "--wait-for=2", "--timeout=1ms")
        self.check_refused(too_few, 1, "1 of 2 nodes serve")

        embedded = self.start("gpubridge", "status", environment=job | {"SLURM_STEP_GPUS": ""})
        self.check_refused(embedded, 0, "given this job none of the machine's GPUs")
        self.assertNotIn("cuda:", embedded.output())


if __name__ == "__main__":
    unittest.main(verbosity=2)
