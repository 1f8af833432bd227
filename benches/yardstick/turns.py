"""Runs the jobs of several libraries side by side, one trial of each in turn.

Other load on a machine changes its speed by a factor of two within seconds. Trials that follow each
other meet the same speed, so their ratio holds. A job is stopped while it waits for its turn.
"""
import os
import signal
import socket
import struct
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jobs

TRIALS = 5  # as in harness.h
SECONDS_PER_TURN = 10
REPORT = struct.Struct("3d")  # rank, time, distance


class Trial(NamedTuple):
    time: float
    distance: float


class Job:
    """The two ranks of a job, which harness.h lets run only when they are told."""

    def __init__(self, setup: jobs.Setup, link: str, program: Path, cases: list[str]) -> None:
        self.setup, self.resources = setup, ExitStack()
        self.ranks: dict[int, socket.socket] = {}
        self.output = self.resources.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        path = self.resources.enter_context(tempfile.TemporaryDirectory()) + "/turns"
        self.listener = self.resources.enter_context(socket.create_server(path, family=socket.AF_UNIX))
        self.listener.settimeout(SECONDS_PER_TURN)
        window = "create" if link in ("create", "mixed") else "allocate"
        told = replace(setup, env=setup.env | {"YARDSTICK_TURNS": path})
        self.launcher = jobs.start(told, link, [str(program), window, *cases], self.output)

    def signal(self, number: int) -> None:
        for process in self.ranks:
            with suppress(ProcessLookupError):
                os.kill(process, number)

    def connect(self) -> None:
        for _ in range(2):
            rank = self.resources.enter_context(self.listener.accept()[0])
            rank.settimeout(SECONDS_PER_TURN)
            self.ranks[struct.unpack("3i", rank.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]] = rank

    def go_on(self) -> None:
        self.signal(signal.SIGCONT)
        for rank in self.ranks.values():
            rank.send(b"!")

    def take_turn(self) -> Trial:
        """The first turn is the start of the job."""
        if self.ranks:
            self.go_on()
        else:
            self.connect()
        reports = [rank.recv(REPORT.size) for rank in self.ranks.values()]
        if not all(reports):
            raise ConnectionError
        self.signal(signal.SIGSTOP)
        return Trial(*min(map(REPORT.unpack, reports))[1:])

    def end(self, seconds: float) -> str:
        """Returns what the job has printed."""
        with self.resources:
            with suppress(OSError):
                self.go_on()
            jobs.end(self.launcher, seconds)
            self.output.seek(0)
            return self.output.read()


def measure(programs: dict[str, Path], setups: list[jobs.Setup], link: str,
            cases: list[str]) -> dict[str, dict[str, list[Trial] | str]]:
    """The trials of each case and set-up, or else 'wrong', 'hangs' or 'fails'."""
    running: dict[str, Job] = {}
    results: dict[str, dict[str, list[Trial] | str]] = {case: {} for case in cases}

    def take_turn(case: str, name: str) -> Trial | None:
        try:
            return running[name].take_turn()
        except OSError as error:
            job = running.pop(name)
            said = job.end(1)
            results[case][name] = "wrong" if "WRONG" in said else "hangs" if isinstance(error, TimeoutError) else "fails"
            if job.setup.preload:
                print(f"{name} {case}:\n{said[-1500:]}", file=sys.stderr)
            return None

    try:
        for index, case in enumerate(cases):
            for setup in setups:
                if setup.name not in running:
                    running[setup.name] = Job(setup, link, programs[setup.name], cases[index:])
                    take_turn(case, setup.name)
            # One more turn prepares the case, and the last checks its data.
            turns = [{name: take_turn(case, name) for name in list(running)} for _ in range(TRIALS + 2)]
            for name in running:
                results[case][name] = [trial for turn in turns[1:-1] if (trial := turn[name])]
    finally:
        for job in running.values():
            job.end(SECONDS_PER_TURN)
    return results
