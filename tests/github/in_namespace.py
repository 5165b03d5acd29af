"""Inside a new network namespace: bring up loopback, serve the mock there, and run a command."""

import pickle
import socket
import subprocess
import sys
from pathlib import Path

from tests.github.mock_github import serving


def main(ip, port, folder, *command):
    devices = [name for _, name in socket.if_nameindex()]
    if any(device.startswith(("eth", "en", "wl")) for device in devices):
        sys.exit(f"This is not a new network namespace: it has {devices}.")
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    state = Path(folder, "github.pickle")
    with serving(pickle.loads(state.read_bytes()), int(port)) as github:
        status = subprocess.call(command, cwd=folder, stdin=subprocess.DEVNULL)
    state.write_bytes(pickle.dumps(github))
    sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
