"""The files in examples/cluster, run on loopback. Only their port numbers are changed."""

import getpass
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx2

from acpgen.client import connect

EXAMPLE = Path(__file__).parents[2] / "examples" / "cluster"
TOKEN = secrets.token_hex(16)
AUTHORIZED = {"authorization": f"Bearer {TOKEN}"}
PATIENCE = 60


def reserve_port(stack):
    """A socket that is bound and never listens keeps the port from other tests, but not from a server."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


class Program:
    """A server in a process group of its own, which can be started again on the same port."""

    def __init__(self, stack, folder, name):
        self.name = name
        self.port = reserve_port(stack)
        self.log = folder / f"{name}.log"
        self.process = None
        self._http = stack.enter_context(httpx2.Client(trust_env=False, verify=False, timeout=PATIENCE))
        stack.callback(self.kill)

    def url(self, scheme="http"):
        return f"{scheme}://127.0.0.1:{self.port}/acp"

    def connect(self, scheme, protocol, **options):
        return connect(self.url(scheme), protocol=protocol, token=TOKEN, **options)

    def run(self, *command, **env):
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command, env=os.environ | env, stdout=log, stderr=log, start_new_session=True
            )

    def kill(self):
        if self.process is not None and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx2.TransportError):
                if condition():
                    return
            time.sleep(0.05)
        raise RuntimeError(f"{self.name} did not become ready:\n{self.log.read_text()}")

    def knock(self, scheme="http", **headers):
        return self._http.get(self.url(scheme), headers={"connection": "close", **headers})

    def wait_until_ready(self):
        self.wait_until(lambda: self.knock().status_code == 401)


class Node(Program):
    def start(self, database, *options, named=True):
        uvicorn = [sys.executable, "-m", "uvicorn", "--app-dir", EXAMPLE, "server:app", "--port", str(self.port)]
        env = {"DATABASE_URL": database, "ACPGEN_TOKEN": TOKEN, "NODE": self.name if named else ""}
        self.run(*uvicorn, "--timeout-keep-alive", "75", *options, **env)

    def workers(self):
        return [int(pid) for pid in re.findall(r"Started server process \[(\d+)\]", self.log.read_text())]


def _installed(name, package):
    if (path := shutil.which(name) or shutil.which(name, path="/usr/sbin")) is None:
        raise RuntimeError(f"{name} is not installed: these tests need Debian's {package!r} package")
    return path


def _with_ports(name, folder, ports):
    text = (EXAMPLE / name).read_text()
    (folder / name).write_text(re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda port: str(ports[int(port[0])]), text))
    return folder / name


class Cluster:
    """Nodes `a` and `b` behind HAProxy."""

    def __init__(self, stack, folder, database):
        self._database = database
        self.nodes = {name: Node(stack, folder, name) for name in "ab"}
        self.front = Program(stack, folder, "haproxy")
        ports = {8080: self.front.port, 8001: self.nodes["a"].port, 8002: self.nodes["b"].port}
        self.front.run(_installed("haproxy", "haproxy"), "-db", "-f", _with_ports("haproxy.cfg", folder, ports))

    def heal(self):
        """Start the nodes that are down, and wait until HAProxy uses both."""
        for node in self.nodes.values():
            if node.process is None or node.process.poll() is not None:
                node.start(self._database)
        for name, node in self.nodes.items():
            node.wait_until_ready()
            self.front.wait_until(lambda name=name: self._routes_to(name))

    def _routes_to(self, name):
        # HAProxy sets its cookie only when it picks a node other than the one that the request names.
        answer = self.front.knock(cookie=f"acp-node={name}")
        return answer.status_code == 401 and "set-cookie" not in answer.headers

    def speaker(self, text):
        """The node that gave an answer, and the other one."""
        name = text.split()[0]
        return self.nodes[name], self.nodes["b" if name == "a" else "a"]


@contextmanager
def nginx(folder, upstream, settings="", authority=None):
    """The example's nginx.conf, inside an http block that also has `settings`. With `authority`, on HTTP/2.

    After a reload, the old worker soon drops the streams that it still has.
    """
    with ExitStack() as stack:
        front = Program(stack, folder, "nginx")
        site = _with_ports("nginx.conf", folder, {8081: front.port, 8001: upstream.port})
        if authority is not None:
            authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "key.pem")
            settings += " ssl_certificate key.pem; ssl_certificate_key key.pem;"
            site.write_text(site.read_text().replace(f":{front.port};", f":{front.port} ssl http2;"))
        paths = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (folder / "main.conf").write_text(
            f"daemon off; user {getpass.getuser()}; pid nginx.pid; error_log stderr;\n"
            "worker_shutdown_timeout 50ms; events {}\n"
            f"http {{ access_log off; {paths} {settings} include {site}; }}\n"
        )
        front.run(_installed("nginx", "nginx-light"), "-e", "stderr", "-p", folder, "-c", "main.conf")
        front.wait_until(lambda: front.knock("https" if authority else "http").status_code == 401)
        yield front
