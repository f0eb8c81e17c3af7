"""Plays Kubernetes for packaging/kubernetes.yaml, with a network namespace for each pod.

The command lines, variables, mounts and probes come from that file and the Containerfile, and the
secrets from the commands in the manual.
"""

import http.client
import json
import re
import shutil
import signal
import unittest
from pathlib import Path
from typing import Any

from harness import (
    PATIENCE_S,
    ROOT,
    Case,
    Network,
    Program,
    eventually,
    move_into_namespaces,
    run,
    skip,
    stand_in_gpus,
)

try:
    import yaml
except ImportError:
    skip("Python has no yaml; Debian has it in python3-yaml")

NAMESPACE = "team"
MANIFEST = {
    (each["kind"], each["metadata"]["name"]): each["spec"]
    for each in yaml.safe_load_all((ROOT / "packaging/kubernetes.yaml").read_text())
}
IMAGE = (ROOT / "packaging/Containerfile").read_text().rpartition("\nFROM ")[2]
MANUAL = (ROOT / "docs/schedulers.md").read_text().partition("\n## Kubernetes\n")[2]


def make_secrets() -> None:
    for line in re.findall(r"^gpubridge certs .*", MANUAL, re.MULTILINE):
        run("bash", "-c", line)
    for name, flags in re.findall(
        r"^kubectl create secret generic (\S+) (.*)", MANUAL, re.MULTILINE
    ):
        Path("secrets", name).mkdir(parents=True)
        for flag in run("bash", "-c", f"echo {flags}").split():
            shutil.copy(flag.removeprefix("--from-file="), Path("secrets", name))


class Pod:
    """A member of a StatefulSet. It keeps its name and volumes, and gets new addresses."""

    def __init__(self, case: Case, network: Network, owner: str, ordinal: int) -> None:
        self._case, self._network = case, network
        self._set = MANIFEST["StatefulSet", owner]
        self._spec = self._set["template"]["spec"]
        (self._container,) = self._spec["containers"]
        self.name = f"{owner}-{ordinal}"
        self.full_name = f"{self.name}.{self._set['serviceName']}.{NAMESPACE}.svc"
        # An image of the user's may have a program with grains in place of `gpubridge node`.
        self.has_grains = owner == "gpubridge" and ordinal > 0

    def create(self) -> None:
        self.address = self._network.add_machine()
        self._start_container()

    def publish_name(self) -> None:
        service = MANIFEST["Service", self._set["serviceName"]]
        # Or else this would have to wait until the pod is ready.
        assert service["clusterIP"] == "None"
        assert service["publishNotReadyAddresses"]
        self._network.resolve(self.full_name, self.address)
        self._network.resolve(self.full_name.removesuffix(f".{NAMESPACE}.svc"), self.address)

    def delete(self) -> int:
        self.program.process.terminate()
        status = self.program.process.wait(self._spec.get("terminationGracePeriodSeconds", 30))
        self._network.unplug(self.address)
        return status

    def vanish(self) -> None:
        """As with its machine, so that no peer sees a connection end."""
        self._network.unplug(self.address)
        self.program.stop(signal.SIGKILL)

    def passes(self, probe: str) -> bool:
        wanted = self._container[probe]
        ports = {each["name"]: each["containerPort"] for each in self._container["ports"]}
        port = ports[wanted["httpGet"]["port"]]
        asked = http.client.HTTPConnection(self.address, port, timeout=wanted["timeoutSeconds"])
        try:
            asked.request("GET", wanted["httpGet"]["path"])
            return asked.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
        finally:
            asked.close()

    def await_probes(self) -> None:
        def passes_all() -> bool:
            assert not self.program.has_ended(), f"{self.name} has ended"
            return all(self.passes(key) for key in self._container if key.endswith("Probe"))

        eventually(passes_all, f"the probes of {self.name}")

    def _start_container(self) -> None:
        fields = {"metadata.name": self.name, "metadata.namespace": NAMESPACE}
        variables = {
            each["name"]: fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
            for each in self._container["env"]
        }
        command = self._container.get("command")
        if not command:
            command = json.loads(re.findall(r"^ENTRYPOINT (.*)", IMAGE, re.MULTILINE)[0])
            variables |= dict(re.findall(r"^ENV (\w+)=(.*)", IMAGE, re.MULTILINE))
        words = [
            self._mounted(re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], word))
            for word in command + self._container["args"]
        ]
        if self.has_grains:
            words[:2] = ["saving_node"]
        gpus = self._container["resources"].get("limits", {}).get("nvidia.com/gpu", 0)
        variables = {name: self._mounted(value) for name, value in variables.items()}
        self.program = self._case.start(
            *self._network.enter(self.address, self.name),
            *words,
            # So that a busy machine costs no lease.
            environment=variables | stand_in_gpus(gpus) | {"GPUBRIDGE_NODE_TIMEOUT": "20s"},
        )

    def _mounted(self, word: str) -> str:
        """With a path of the container's as one of this machine's."""
        before, slash, rest = word.partition("/")
        if not slash or before.endswith(":") or (before and not before.endswith("=")):
            return word
        volumes = {each["name"]: each for each in self._spec["volumes"]}
        for mount in self._container["volumeMounts"]:
            if Path(slash + rest).is_relative_to(mount["mountPath"]):
                volume = volumes.get(mount["name"], {})
                if "secret" in volume:
                    folder = Path("secrets", volume["secret"]["secretName"])
                elif claim := volume.get("persistentVolumeClaim", {}).get("claimName"):
                    assert MANIFEST["PersistentVolumeClaim", claim]["accessModes"] == [
                        "ReadWriteMany"
                    ]
                    folder = Path("volumes", claim)
                else:
                    folder = Path("volumes", self.name, mount["name"])
                folder.mkdir(parents=True, exist_ok=True)
                within = Path(slash + rest).relative_to(mount["mountPath"])
                return f"{before}{folder.absolute() / within}"
        return f"{before}{Path('images', self.name, rest).absolute()}"


class Kubernetes(Case):
    def pods(self, owner: str) -> list[Pod]:
        count = MANIFEST["StatefulSet", owner]["replicas"]
        return [Pod(self, self.network, owner, ordinal) for ordinal in range(count)]

    def client(self, *arguments: str) -> Program:
        reached = ["--cluster=gpubridge:7400", "--tls-dir=secrets/gpubridge-client", "--json"]
        return self.start("gpubridge", *arguments, *reached, "--node-timeout=1m")

    def waiter(self) -> Program:
        return self.client("status", f"--wait-for={len(self.nodes)}", f"--timeout={PATIENCE_S}s")

    def add(self, amount: int) -> Any:
        return self.client("call", "subject/k", "add_to_field", str(amount)).answer()["answer"]

    def publish(self, pod: Pod) -> None:
        pod.publish_name()
        self.network.resolve("gpubridge", *(each.address for each in self.nodes))

    def check_members(self, status: Program) -> None:
        ports = (7400, 7401) if stand_in_gpus(1) else (7400,)
        self.assertCountEqual(
            [node["address"] for node in status.answer()["nodes"]],
            [f"{pod.full_name}:{port}" for pod in self.nodes for port in ports],
        )

    def start_with_late_names(self) -> None:
        status = self.waiter()
        for pod in self.nodes + self.etcd:
            pod.create()
        self.assertFalse(self.nodes[0].passes("startupProbe"))
        for pod in self.etcd:
            pod.publish_name()
        *early, late = self.nodes
        for pod in early:
            self.publish(pod)
        for pod in self.etcd + early:
            pod.await_probes()
        late.program.address()
        too_soon = self.client("status", f"--wait-for={len(self.nodes)}", "--timeout=1s")
        self.assertEqual(too_soon.finish(), 1)
        self.assertIn(f"cannot resolve {late.full_name}", too_soon.errors())
        self.assertFalse(status.has_ended())
        self.publish(late)
        self.check_members(status)
        late.await_probes()

    def replace(self, pod: Pod) -> None:
        """Its name leads to the old address until it has joined."""
        pod.create()
        pod.program.address()
        self.publish(pod)
        pod.await_probes()

    def test_the_cluster_starts_and_outlasts_new_addresses(self) -> None:
        self.network = Network(self)
        make_secrets()
        self.nodes, self.etcd = self.pods("gpubridge"), self.pods("gpubridge-etcd")
        self.start_with_late_names()

        # This grain is saved only by a drain.
        self.assertEqual(self.add(5), 5)
        for pod in reversed(self.nodes):
            self.assertEqual(pod.delete(), 0)
            self.replace(pod)
        self.assertEqual(self.add(1), 6)
        self.client("call", "subject/k", "save").answer()

        # All nodes use this member, as it is the first on their list.
        for pod in (self.etcd[0], self.nodes[0]):
            pod.vanish()
        self.etcd[0].create()
        self.etcd[0].publish_name()
        self.replace(self.nodes[0])
        for pod in self.etcd + self.nodes:
            pod.await_probes()
        self.check_members(self.waiter())
        self.assertEqual(self.add(1), 7)

    def test_without_etcd_the_first_pod_joins_itself_once_its_name_resolves(self) -> None:
        network = Network(self)
        run("gpubridge", "certs", "tls")
        shared = ["--tls-dir=tls", "--node-timeout=1m"]
        flags = [*shared, "--join=first:7400", "--join-time=5m", "--devices=cpu", "--in-memory"]
        hosts = {name: network.add_machine() for name in ("first", "second", "third")}
        nodes = [
            self.start(*network.enter(hosts[name], name), "gpubridge", "node", *flags, listen)
            for name, listen in [
                ("first", "--listen=0.0.0.0:7400"),
                ("second", "--listen=0.0.0.0:7400"),
                ("third", "--listen=third:7400"),
            ]
        ]
        early = ["gpubridge", "status", *shared, "--cluster=first:7400", "--wait-for=3", "--json"]
        self.assertEqual(self.start(*early, "--timeout=1s").finish(), 1)
        self.assertEqual([node.output() + node.errors() for node in nodes], [""] * 3)
        status = self.start(*early)
        for name, address in hosts.items():
            network.resolve(name, address)
        self.assertEqual(
            {node["address"]: node["holds_store"] for node in status.answer()["nodes"]},
            {f"{hosts['first']}:7400": True, f"{hosts['second']}:7400": False, "third:7400": False},
        )


if __name__ == "__main__":
    move_into_namespaces()
    unittest.main(verbosity=2)
