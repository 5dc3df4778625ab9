"""What a lease gives to tasks."""

from __future__ import annotations

import os

from . import _native
from ._allocation import Node
from ._location import edited_environment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._claim import Claim
    from .v1.broker_pb2 import Grant


class Granted:
    """GPUs that are the caller's. They stay so while any task runs that was started with `env`."""

    def __init__(self, claim: Claim, encoded: bytes) -> None:
        self._claim, self._encoded, self._grant = claim, encoded, _native.Grant(encoded)
        claim.note_grant(self._grant)

    @property
    def grant(self) -> Grant:
        """Everything that the broker said."""
        from .v1.broker_pb2 import Grant

        return Grant.FromString(self._encoded)

    @property
    def id(self) -> str:
        """The id that `gpubroker status` shows."""
        return self._grant.id

    @property
    def gpus(self) -> list[int]:
        """The node indices of its GPUs."""
        return [index for index, _ in self._grant.gpus]

    @property
    def env(self) -> dict[str, str]:
        """A task's whole environment: a copy of `os.environ` with `env_edits`."""
        return edited_environment(self.env_edits)

    @property
    def env_edits(self) -> dict[str, str | None]:
        """Only the changes, for a task whose environment is made elsewhere. `None` unsets."""
        if isinstance(self._claim.broker, Node):
            return _native.edits_for_another_node(self._grant.edits, os.environ.copy())
        return {**self._claim.broker.edits_to_lead_here(), **self._grant.edits}

    def enter_task(self) -> None:
        """For `preexec_fn`. Binds the task to its CPUs, and marks it in a way that outlasts `env -i`."""
        # Another node's CPUs and mark mean something else here, where only `ssh` or its like runs.
        if not isinstance(self._claim.broker, Node) or self._claim.broker.name == os.uname().nodename:
            self._grant.enter()

    def __repr__(self) -> str:
        return f"<Lease {self.id} of GPUs {self.gpus}>"
