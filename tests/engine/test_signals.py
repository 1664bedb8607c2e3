"""Which signals stop a job. tests/engine/test_queues.py sends them to one with a real queue."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from dimred_dask.cli import process
from dimred_dask.engine.cluster.connecting import connect


@contextmanager
def handled_by(handler, number):
    before = signal.signal(number, handler)
    try:
        yield
        assert signal.getsignal(number) == handler
    finally:
        signal.signal(number, before)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"])
def test_each_signal_unwinds_once(name, client):
    number = signal.Signals[name]
    for context, error in [
        (process.stopping_on_signals(), process.Stopped),
        (connect(client.scheduler.address), SystemExit),
    ]:
        with handled_by(signal.SIG_DFL, number), context:
            with pytest.raises(error):
                signal.raise_signal(number)
            signal.raise_signal(number)


def test_nohup_and_the_callers_handler_are_respected(client, monkeypatch):
    exits, received = [], []
    monkeypatch.setattr(process, "_GRACE_SECONDS", 0.01)
    monkeypatch.setattr(process.os, "_exit", exits.append)
    with (
        handled_by(signal.SIG_IGN, signal.SIGHUP),
        handled_by(lambda number, _: received.append(number), signal.SIGUSR1),
        process.stopping_on_signals(),
        connect(client.scheduler.address),
    ):
        signal.raise_signal(signal.SIGHUP)
        signal.raise_signal(signal.SIGUSR1)
        time.sleep(0.2)
    assert (received, exits) == ([signal.SIGUSR1], [])


def test_a_signal_that_python_drops_in_a_finalizer_still_stops_the_command():
    script = """
import signal, time
from dimred_dask.cli.process import Stopped, stopping_on_signals

class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

try:
    with stopping_on_signals():
        Garbage()
        time.sleep(30)
except Stopped as stop:
    print(stop.signal.name)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "SIGTERM\n")
