"""Runs ./simulate eight times under Parsl, each on a GPU that it leases: python workflow.py"""

import parsl
from parsl.executors import HighThroughputExecutor


@parsl.python_app
def simulate(case: int) -> str:
    import subprocess

    import gpubroker

    # The worker asks, and not the main program, so the lease is on the node where the task runs.
    with gpubroker.lease(gpus=1, name=f"parsl case {case}") as lease:
        return subprocess.check_output(["./simulate", str(case)], env=lease.env, text=True)


if __name__ == "__main__":
    # Leave `available_accelerators` unset: it would tie each worker to one GPU, busy or not.
    executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=4, cores_per_worker=0.25)
    with parsl.load(parsl.Config(executors=[executor])):
        for future in [simulate(case) for case in range(8)]:
            print(future.result(), end="")
