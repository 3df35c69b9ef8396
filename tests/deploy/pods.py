"""Runs a pod's container as a local process, since the simulated node runs nothing.

The command, environment, mounted files, probes and ServiceAccount all come from the objects in the cluster. Only the
mount paths, the ports and the listening address are replaced.
"""

import base64
import socket
import sys
from pathlib import Path

import httpx

from localfleet.ports import reserve_port
from localfleet.process import Process


class LocalPod:
    def __init__(self, cluster, namespace, template, directory):
        self._cluster, self._namespace = cluster, namespace
        self._spec = template["spec"]
        [self._container] = self._spec["containers"]
        ports = self._container.get("ports", [])
        self.ports = {port["name"]: reserve_port() for port in ports}
        self._local = {"host=::": "host=127.0.0.1"}
        self._local |= {f"port={port['containerPort']}": f"port={self.ports[port['name']]}" for port in ports}
        for mount in self._container["volumeMounts"]:
            self._mount(mount, directory / mount["name"])

        words = self._container["command"] + self._container.get("args", [])
        # Probes go to the pod's own address, which may be IPv6.
        assert not ports or any(word.endswith("host=::") for word in words), words
        program, *args = map(self._localize, words)
        env = {entry["name"]: self._value(entry) for entry in self._container.get("env", [])}
        env |= {"FLEETHUB_DATA_DIR": str(directory), "FLEETHUB_CONTEXT_FILE": str(directory / "context.json")}
        if account := self._spec.get("serviceAccountName"):
            token = cluster.kubectl("create", "token", account, "-n", namespace).stdout.strip()
            (directory / "kubeconfig").write_text(cluster.credentials.kubeconfig(account, cluster.url, token))
            env["FLEETHUB_AGENT_KUBECONFIG"] = str(directory / "kubeconfig")
        command = [Path(sys.executable).with_name(program), *args]
        self.process = Process(self._container["name"], command, directory / "log", env)

    def wait_for_probes(self):
        for name, probe in self._container.items():
            if name.endswith("Probe"):
                self.process.wait_until(lambda probe=probe: self._passes(probe))

    def _passes(self, probe):
        try:
            if get := probe.get("httpGet"):
                url = f"{get['scheme'].lower()}://127.0.0.1:{self.ports[get['port']]}{get['path']}"
                # Like a kubelet, this does not verify the certificate.
                return httpx.get(url, verify=False, trust_env=False).is_success
            socket.create_connection(("127.0.0.1", self.ports[probe["tcpSocket"]["port"]]), timeout=5).close()
        except (OSError, httpx.TransportError):
            return False
        return True

    def _mount(self, mount, folder):
        [volume] = [volume for volume in self._spec["volumes"] if volume["name"] == mount["name"]]
        folder.mkdir()
        if "secret" in volume:
            files = self._secret(volume["secret"]["secretName"])
        elif "configMap" in volume:
            files = self._cluster.get("ConfigMap", volume["configMap"]["name"], self._namespace)["data"]
        else:
            return
        self._local[mount["mountPath"]] = str(folder)
        for name, text in files.items():
            (folder / name).write_text(text)

    def _secret(self, name):
        data = self._cluster.get("Secret", name, self._namespace)["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _value(self, entry):
        if "value" in entry:
            return self._localize(entry["value"])
        reference = entry["valueFrom"]["secretKeyRef"]
        return self._secret(reference["name"])[reference["key"]]

    def _localize(self, text):
        for inside, local in self._local.items():
            text = text.replace(inside, local)
        return text
