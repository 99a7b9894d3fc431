"""Starts a server with two workers on a loopback socket, and sends it requests."""

import atexit
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import numpy as np

WORKERS = 2
WORDS = "a server with several workers answers questions about the weather in the mountains "
TEXTS = [(WORDS * 8)[: 40 + 17 * i] for i in range(32)]


def start(*arguments):
    """Returns the work. In the arguments, {fd} stands for the listening socket."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    paths = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    server = subprocess.Popen(
        [sys.executable, "-m", *(each.format(fd=listener.fileno()) for each in arguments)],
        pass_fds=[listener.fileno()],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
    )
    listener.close()
    atexit.register(server.wait)
    atexit.register(server.terminate)

    def ask(text):
        connection = HTTPConnection("127.0.0.1", port, timeout=300)
        connection.request("GET", "/embed?" + urlencode({"text": text}))
        with connection.getresponse() as response:
            return json.load(response)

    def ask_all():
        with ThreadPoolExecutor(4) as clients:
            return list(clients.map(ask, TEXTS))

    workers = set()
    for _ in range(200):
        workers |= {answer["worker"] for answer in ask_all()}
        if len(workers) == WORKERS:
            return lambda: {"vectors": np.array([answer["vector"] for answer in ask_all()])}
    raise SystemExit("only one worker ever answered")
