//! What is known of a job, as lines of JSON that are only ever appended. The file is locked for as long as
//! the job's supervisor runs.

use std::{
    fs::{File, TryLockError},
    io::{self, Read, Seek, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use gpubroker_proto::v1;
use serde::{Deserialize, Serialize};

use crate::{ids::Process, processes};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    Process { pid: u32, start_time: u64 },
    Lease(String),
    Exit { status: u32, signal: u32 },
}

pub(super) struct Record(pub File);

#[derive(Default)]
pub(super) struct Facts {
    process: Option<Process>,
    /// Set once it has been granted.
    pub lease: Option<String>,
    pub exit: Option<v1::Exit>,
}

impl Record {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).append(true).create_new(true).mode(0o600).open(path)?;
        file.lock()?;
        Ok(Self(file))
    }

    pub(super) fn append(&self, entry: &Entry) -> io::Result<()> {
        (&self.0).write_all((serde_json::to_string(entry)? + "\n").as_bytes())
    }

    pub(super) fn read(&self) -> io::Result<Facts> {
        let (mut file, mut bytes, mut facts) = (&self.0, Vec::new(), Facts::default());
        file.rewind()?;
        file.read_to_end(&mut bytes)?;
        for entry in bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()) {
            match entry {
                Entry::Process { pid, start_time } => facts.process = Some(Process { pid, start_time }),
                Entry::Lease(id) => facts.lease = Some(id),
                Entry::Exit { status, signal } => facts.exit = Some(v1::Exit { status, signal }),
            }
        }
        Ok(facts)
    }

    /// `None` until the job has ended. It outlives a supervisor that is killed.
    pub(super) fn read_final(&self) -> io::Result<Option<Facts>> {
        match self.0.try_lock_shared() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let facts = self.read()?;
        let runs = |process: Process| processes::running(process.pid) == Some(process);
        Ok((facts.exit.is_some() || !facts.process.is_some_and(runs)).then_some(facts))
    }
}
