//! The ledger's questions about processes, put to `/proc`.

use super::{cursor, lineage, name, stat};
use crate::{
    clock,
    ids::{Mark, Process, Uid},
    ledger::Observer,
};

pub struct Kernel;

impl Observer for Kernel {
    fn name(&self, process: Process) -> Option<String> {
        name(process)
    }

    fn is_stopped(&self, process: Process) -> bool {
        stat(process.pid).is_some_and(|now| now.starttime == process.start_time && now.state == 'T')
    }

    /// A process group is one job of a shell, and each of Jupyter's kernels has its own.
    fn are_fellows(&self, a: Process, b: Process) -> bool {
        let [a, b] =
            [a, b].map(|process| stat(process.pid).filter(|now| now.starttime == process.start_time));
        a.zip(b).is_some_and(|(a, b)| {
            a.pgrp == b.pgrp && a.comm == b.comm && (a.ppid == b.ppid || a.ppid == b.pid || a.pid == b.ppid)
        })
    }

    fn may_signal(&self, uid: Uid) -> bool {
        super::may_signal(uid)
    }

    fn mark(&self, process: Process) -> Option<Mark> {
        super::marks::soft_limit(process.pid).map(Mark)
    }

    fn newest(&self) -> Option<Process> {
        let ticks = clock::now().0.as_millis() * u128::from(procfs::ticks_per_second()) / 1000;
        Some(Process { start_time: ticks.try_into().ok()?, pid: cursor::last_pid()? })
    }

    fn lineage(&self, process: Process) -> Vec<Process> {
        lineage(process.pid).map(|each| each.process).collect()
    }
}
