"""Another account on this machine, with no key or password, at the ports of a test's own run."""

import json
import subprocess
import sys

import psutil

NOBODY = 65534
_VISIT = f"""
import asyncio, encodings.idna, json, os, ssl, sys, urllib.request
from distributed.core import rpc

anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
browser = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))

async def identity(address):
    async with rpc(address, connection_args={{"ssl_context": anonymous}}, timeout=1) as server:
        return await asyncio.wait_for(server.identity(), 5)

def answers(port):
    here = f"127.0.0.1:{{port}}"
    requests = {{
        "Prefect": lambda: browser.open(f"http://{{here}}/api/admin/version", timeout=30),
        "Dask's pages": lambda: browser.open(f"http://{{here}}/health", timeout=30).read(2),
        "Dask": lambda: asyncio.run(identity(f"tcp://{{here}}")),
        "Dask over TLS": lambda: asyncio.run(identity(f"tls://{{here}}")),
    }}
    for name, request in requests.items():
        try:
            # Prefect's UI gives its empty page for any path.
            if request() != b"<!":
                yield name
        except Exception:
            pass

list(answers(sys.argv[1]))  # for the imports, as Python's own files may be private
if os.getuid() == 0:
    os.setuid({NOBODY})
print(json.dumps([name for port in sys.argv[1:] for name in answers(port)]))
"""


def listening_ports(pid):
    """Those of a process and its descendants."""
    first, ports = psutil.Process(pid), set()
    for process in [first, *first.children(recursive=True)]:
        try:
            ports |= {one.laddr.port for one in process.net_connections() if one.status == "LISTEN"}
        except psutil.NoSuchProcess:
            continue
    return ports


def what_admits_a_stranger(ports):
    """The kinds of server that answer. If the tests run as root, the stranger is `nobody`."""
    command = [sys.executable, "-c", _VISIT, *map(str, ports)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
