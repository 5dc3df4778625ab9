"""A HyperQueue server, a worker with 8 slots and a connected client. Answers each line of input with one.

The wheel's worker offers only CPUs, so each of 8 stands for a GPU.

`one` runs `true`, and answers with the seconds from submitting it to its end.
`many N` does the same for a job of N such tasks.
`submit CMD...` queues a task that needs every slot, and answers once the server has it.
"""

from __future__ import annotations

import os
import select
import sys
import tempfile
import time

from hyperqueue import Client, Job
from hyperqueue.cluster import LocalCluster, WorkerConfig
from hyperqueue.ffi.protocol import ResourceRequest

SLOTS = 8


class Unfinished(Exception):
    """Breaks out of HyperQueue's own wait, which looks only once a second."""


def job_of(command: list[str], tasks: int, slots: int, stdout: str | None = None) -> Job:
    job = Job()
    for _ in range(tasks):
        job.program(command, stdout=stdout, stderr=None, resources=ResourceRequest(cpus=slots))
    return job


def wait(client: Client, job: int) -> None:
    def give_up(progress: dict[int, dict[str, int]]) -> None:
        if not progress[job]["completed"]:
            raise Unfinished

    while True:
        try:
            failed = client.connection.wait_for_jobs([job], give_up)
        except Unfinished:
            time.sleep(0.01)
            continue
        if failed:
            raise RuntimeError(client.connection.get_failed_tasks(failed))
        return


def run_one(client: Client) -> float:
    """The task's end shows as the end of its output, sooner than asking the server would tell."""
    with tempfile.TemporaryDirectory() as folder:
        pipe = os.path.join(folder, "stdout")
        os.mkfifo(pipe)
        job = job_of(["true"], tasks=1, slots=1, stdout=pipe)
        with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as output:
            start = time.monotonic()
            submitted = client.submit(job)
            select.select([output], [], [])
            seconds = time.monotonic() - start
        wait(client, submitted.id)
    # The scheduler spaces out its runs, which is not to delay the next sample.
    time.sleep(0.04)
    return seconds


def run_many(client: Client, tasks: int) -> float:
    job = job_of(["true"], tasks, slots=1)
    start = time.monotonic()
    wait(client, client.submit(job).id)
    return time.monotonic() - start


def main() -> None:
    # The server prints to stdout.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    with LocalCluster(worker_config=WorkerConfig(cores=SLOTS)) as cluster:
        client: Client = cluster.client()
        for line in sys.stdin:
            verb, *words = line.split()
            if verb == "one":
                print(run_one(client), file=answers)
            elif verb == "many":
                print(run_many(client, int(words[0])), file=answers)
            else:
                print(client.submit(job_of(words, 1, SLOTS)).id, file=answers)


if __name__ == "__main__":
    main()
