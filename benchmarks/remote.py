"""Messages a second over WebSocket and Streamable HTTP, with each SDK at both ends, on loopback."""

import statistics
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import trustme

from benchmarks.stdio import INPUTS, READS, STREAM, WORKLOADS
from benchmarks.timing import client, program

CONTENDERS = {
    "acpgen": program("remote_stubs.py", "asyncio"),
    "acpgen (trio)": program("remote_stubs.py", "trio"),
    "python": program("remote_official.py"),
    "typescript": program("remote_official.mjs"),
}
ORDERS = {"stream": STREAM, "rpc": READS, "100 kB chunks": INPUTS["100 kB chunks"], "large": WORKLOADS["large"]}
SCHEMES = {"WebSocket": "ws", "HTTP": "http", "WebSocket with TLS": "wss", "HTTPS": "https"}


@contextmanager
def served(command):
    """Run a contender as a server, and give its port."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


@contextmanager
def tls_environment():
    """A command prefix. With it a server reads its key and certificate from SERVER_PEM, and a client trusts them."""
    authority = trustme.CA()
    with tempfile.TemporaryDirectory() as folder:
        trusted, server = Path(folder, "authority.pem"), Path(folder, "server.pem")
        authority.cert_pem.write_to_path(trusted)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(server)
        yield ["env", f"SERVER_PEM={server}", f"SSL_CERT_FILE={trusted}", f"NODE_EXTRA_CA_CERTS={trusted}"]


def measure(rounds: int) -> dict[str, dict[str, float]]:
    rows = {}
    for transport, scheme in SCHEMES.items():
        with ExitStack() as stack:
            runners = {}
            prefix = stack.enter_context(tls_environment()) if scheme in ("wss", "https") else []
            for name, contender in CONTENDERS.items():
                command = [*prefix, *contender]
                port = stack.enter_context(served(command))
                runners[name] = stack.enter_context(client([*command, f"{scheme}://127.0.0.1:{port}/acp"]))
            for workload, order in ORDERS.items():
                # Contenders take turns, so that a noisy moment falls on all alike.
                samples = [{name: runner.rate(order) for name, runner in runners.items()} for _ in range(rounds)]
                rows[f"{workload} over {transport}"] = {
                    name: statistics.median(sample[name] for sample in samples) for name in runners
                }
    return rows
