//! What the ledger may ask about a process. No event reports these things, and the answers never block.

use crate::ids::{Mark, Process, Uid};

pub trait Observer: Send + Sync {
    /// `None` once it has ended.
    fn name(&self, process: Process) -> Option<String>;

    /// As by Ctrl-Z.
    fn is_stopped(&self, process: Process) -> bool;

    /// The process, then its parent, and so on.
    fn lineage(&self, process: Process) -> Vec<Process>;

    /// Whether two processes are workers of one pool, or one of them is the pool's owner.
    fn are_fellows(&self, _: Process, _: Process) -> bool {
        false
    }

    /// Whether the broker can end that user's processes.
    fn may_signal(&self, _: Uid) -> bool {
        true
    }

    /// The number in its resource limit, which may be any broker's mark.
    fn mark(&self, _: Process) -> Option<Mark> {
        None
    }

    /// The last pid that was handed out, with the present as its start.
    fn newest(&self) -> Option<Process> {
        None
    }
}

/// For a ledger whose processes are made up.
pub struct Blind;

impl Observer for Blind {
    fn name(&self, _: Process) -> Option<String> {
        None
    }

    fn is_stopped(&self, _: Process) -> bool {
        false
    }

    fn lineage(&self, process: Process) -> Vec<Process> {
        vec![process]
    }
}
