"""Each test gets a private broker on a simulated node with four GPUs. `gpubroker` must be on PATH."""

import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

import gpubroker
from gpubroker import _claim, _waiting


def kill_listener(path):
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(str(path)) == 0:
            pid, _, _ = struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            os.kill(pid, signal.SIGKILL)


class Node:
    def __init__(self, folder):
        self.folder = folder
        self.children = []

    def until(self, probe):
        while not (found := probe()):
            time.sleep(0.005)
        return found

    def queued(self, count):
        self.until(lambda: gpubroker.status().waiter_count == count)

    def becomes_idle(self):
        self.queued(0)
        self.until(lambda: not gpubroker.leases())

    def crash_broker(self):
        """Returns once a new one serves."""
        pid = gpubroker.status().broker_pid
        os.kill(pid, signal.SIGKILL)
        self.until(lambda: gpubroker.status().broker_pid != pid)

    def start(self, *command, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.children.append(subprocess.Popen(command, text=True, start_new_session=True, **pipes, **options))
        return self.children[-1]

    def python(self, source):
        return self.start(sys.executable, "-uc", f"import gpubroker, os, subprocess, sys\n{source}")


@pytest.fixture(autouse=True)
def node(monkeypatch):
    # Socket paths are short, so pytest's own folders will not do.
    folder = tempfile.mkdtemp(prefix="gpubroker-test-", dir="/tmp")
    node = Node(Path(folder))
    for name in [name for name in os.environ if name.startswith(("GPUBROKER_", "CUDA_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GPUBROKER_PRIVATE_DIR", f"{folder}/private")
    monkeypatch.setenv("GPUBROKER_SIMULATE", "perlmutter")
    monkeypatch.chdir(folder)
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("only a broken test waits this long"))
    signal.alarm(90)
    yield node
    signal.alarm(0)
    for child in node.children:
        with child:
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)
    # A lease that is still held would start a new broker.
    for claim in _claim._held.copy():
        with suppress(gpubroker.Error):
            _waiting.answer(claim.release())
    for path in node.folder.glob("**/*.sock"):
        kill_listener(path)
    # What has just been killed may still write a file.
    shutil.rmtree(folder, ignore_errors=True)
