"""A real API server, etcd and kubectl. There is no kubelet: a pod's status and `exec` are scripted, over a Box."""

import json
import os
import shlex
import ssl
import subprocess
import threading
from contextlib import closing, suppress
from http.client import HTTPException, HTTPSConnection

import trustme
from support.box import Box, needs_boxes, write_program
from support.forge import until
from support.installed import from_conda_forge

from inferforge.engines.ports import free_port

NAMESPACE = "work"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
ADDRESS = "192.0.2.7"  # of every pod; it is set aside for documentation
KUBECTL = """\
case " $* " in *" exec -i "*)
  while [ "$2" != -- ]; do shift; done
  pod=$1; shift 2
  [ -e {folder}/"$pod" ] || {{ echo "Error from server (NotFound): pods \\"$pod\\" not found" >&2; exit 1; }}
  exec {folder}/"$pod" "$@"
esac
exec {real} "$@"\
"""


class Kubernetes:
    """It writes a `kubectl` into its folder `bin`. A pod whose image is in `stuck` gets that status, and no Box."""

    def __init__(self, folder):
        needs_boxes()
        programs = from_conda_forge("kubernetes", "kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16")
        self.folder, self.port, self.token = folder, free_port(), os.urandom(16).hex()
        self.boxes, self.stuck, self.started = {}, {}, []
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.private_key_pem.write_to_path(folder / "accounts.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        self.tls = ssl.create_default_context(cafile=folder / "ca.pem")
        (folder / "tokens").write_text(f"{self.token},tester,1,system:masters\n")
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": "ca.pem"}
        config = {
            "clusters": [{"name": "tests", "cluster": cluster}],
            "users": [{"name": "tests", "user": {"token": self.token}}],
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
            "current-context": "tests",
        }
        (folder / "config").write_text(json.dumps(config))
        self.real = [str(programs / "kubectl"), f"--kubeconfig={folder}/config", f"--cache-dir={folder}/cache"]
        self.bin = folder / "bin"
        write_program(self.bin / "kubectl", KUBECTL.format(folder=shlex.quote(str(folder)), real=shlex.join(self.real)))
        store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        etcd = f"""etcd --listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peers}
            --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"""
        server = f"""kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
            --secure-port={self.port} --endpoint-reconciler-type=none --disable-admission-plugins=ServiceAccount
            --token-auth-file=tokens --anonymous-auth=false --tls-cert-file=server.pem --tls-private-key-file=server.pem
            --service-account-key-file=accounts.pem --service-account-signing-key-file=accounts.pem
            --service-account-issuer=tests --watch-cache=false --service-cluster-ip-range=10.0.0.0/24"""
        with (folder / "log").open("w") as log:
            lines = (f"{programs}/{line}".split() for line in (etcd, server))
            self.servers = [subprocess.Popen(argv, cwd=folder, env={}, stderr=log) for argv in lines]
        try:
            until(lambda: self.call("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}}), 120)
        except BaseException:
            self._end_servers()
            raise
        self.kubelet = threading.Thread(target=self._watch, daemon=True)
        self.kubelet.start()

    def _request(self, method, path, body=None):
        connection = HTTPSConnection("127.0.0.1", self.port, context=self.tls)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        connection.request(method, path, body and json.dumps(body), headers)
        return connection

    def call(self, method, path, body=None):
        """The answer, if it is a success."""
        with suppress(OSError, HTTPException), closing(self._request(method, path, body)) as connection:
            response = connection.getresponse()
            return json.load(response) if response.status < 300 else None

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.call("GET", PODS)["items"]}

    def set_status(self, name, status):
        self.call("PATCH", f"{PODS}/{name}/status", {"status": status})

    def _watch(self):
        with suppress(OSError, HTTPException), closing(self._request("GET", f"{PODS}?watch=1")) as connection:
            for event in map(json.loads, connection.getresponse()):
                pod = event["object"]
                name, image = pod["metadata"]["name"], pod["spec"]["containers"][0]["image"]
                if event["type"] == "ADDED":
                    self.set_status(name, self.stuck[image]) if image in self.stuck else self.start(pod)
                elif event["type"] == "DELETED" and name in self.boxes:
                    (self.folder / name).unlink()
                    self.boxes.pop(name).end()

    def start(self, pod):
        name, (container,) = pod["metadata"]["name"], pod["spec"]["containers"]
        argv = [word.replace("$$", "$") for word in container["command"]]
        box = self.boxes[name] = Box(argv, init=False)
        self.started.append(name)
        write_program(self.folder / name, f'exec {shlex.join(box.enter())} "$@"')
        self.set_status(name, {"phase": "Running", "podIP": ADDRESS, "conditions": None})

        def follow():
            code = box.process.wait()
            if self.boxes.get(name) is box:
                self.set_status(name, {"phase": "Failed" if code else "Succeeded"})

        threading.Thread(target=follow, daemon=True).start()

    def _end_servers(self):
        for server in reversed(self.servers):
            server.kill()
            server.wait()

    def close(self):
        self._end_servers()
        self.kubelet.join()
        for box in self.boxes.values():
            box.end()
