"""What a lease gives to tasks."""

from __future__ import annotations

import os
import resource
from contextlib import suppress

from ._allocation import Node
from ._claim import Claim
from ._elsewhere import edits_to_leave_this_node
from ._location import edited_environment
from .v1.broker_pb2 import Grant

# Python's `resource` has no name for it.
_RLIMIT_LOCKS = 10


class Granted:
    """GPUs that are the caller's. They stay so while any task runs that was started with `env`."""

    def __init__(self, claim: Claim, grant: Grant) -> None:
        self._claim = claim
        self.grant = grant
        """Everything that the broker said."""

    @property
    def id(self) -> str:
        """The id that `gpubroker status` shows."""
        return self.grant.lease_id

    @property
    def gpus(self) -> list[int]:
        """The node indices of its GPUs."""
        return [gpu.index for gpu in self.grant.seat.gpus]

    @property
    def env(self) -> dict[str, str]:
        """A task's whole environment: a copy of `os.environ` with `env_edits`."""
        return edited_environment(self.env_edits)

    @property
    def env_edits(self) -> dict[str, str | None]:
        """Only the changes, for a task whose environment is made elsewhere. `None` unsets."""
        broker = self._claim.broker
        return {
            **(edits_to_leave_this_node() if isinstance(broker, Node) else broker.edits_to_lead_here()),
            **self.grant.set_environment,
            **dict.fromkeys(self.grant.unset_environment),
        }

    def enter_task(self) -> None:
        """For `preexec_fn`. Binds the task to its CPUs, and marks it in a way that outlasts `env -i`."""
        # Another node's CPUs and mark mean something else here, where only `ssh` or its like runs.
        if isinstance(self._claim.broker, Node) and self._claim.broker.name != os.uname().nodename:
            return
        current, hard = resource.getrlimit(_RLIMIT_LOCKS)
        # A mark's top 24 bits are `01` and the broker's tag.
        has_another_brokers_mark = current >> 62 == 1 and current >> 40 != self.grant.mark >> 40
        # A simulation inside a real lease must not hide the task from the real broker.
        if not (self.grant.simulated and has_another_brokers_mark):
            # If a hard limit is in the way, the mark in the environment still serves.
            with suppress(ValueError):
                resource.setrlimit(_RLIMIT_LOCKS, (self.grant.mark, hard))
        if self.grant.bind_cpus:
            os.sched_setaffinity(0, self.grant.bind_cpus)

    def __repr__(self) -> str:
        return f"<Lease {self.id} of GPUs {self.gpus}>"
