//! The exit statuses of background jobs. A lease ends without waiting for its status, so they are kept beside
//! the history, and joined to it when it is read.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use gpubroker_proto::v1;
use serde::{Deserialize, Serialize};

use crate::ids::{LeaseId, Uid};

/// Room for more lines than one of the history's files has.
const FILE_LIMIT: u64 = 1 << 20;
const NEWER: &str = "exits.jsonl";
const OLDER: &str = "exits.old.jsonl";

#[derive(Serialize, Deserialize)]
struct Line {
    id: String,
    /// Who said so. It counts only if that is the lease's user.
    uid: u32,
    status: u32,
    signal: u32,
}

/// One call at a time.
pub fn record_exit(dir: &Path, lease: LeaseId, by: Uid, exit: v1::Exit) -> io::Result<()> {
    let line = Line { id: lease.to_string(), uid: by.0, status: exit.status, signal: exit.signal };
    let mut file = File::options().append(true).create(true).mode(0o600).open(dir.join(NEWER))?;
    // The newline comes first, so that a torn line costs no other.
    file.write_all(format!("\n{}", serde_json::to_string(&line)?).as_bytes())?;
    if file.metadata()?.len() >= FILE_LIMIT {
        fs::rename(dir.join(NEWER), dir.join(OLDER))?;
    }
    Ok(())
}

pub fn join_exits(dir: &Path, leases: &mut [v1::Lease]) {
    let files = [OLDER, NEWER].map(|name| fs::read(dir.join(name)).unwrap_or_default());
    let lines = files.iter().flat_map(|bytes| bytes.split(|&byte| byte == b'\n'));
    let exits = BTreeMap::from_iter(lines.filter_map(|line| {
        let Line { id, uid, status, signal } = serde_json::from_slice(line).ok()?;
        Some(((id, uid), v1::Exit { status, signal }))
    }));
    for lease in leases {
        lease.exit = exits.get(&(lease.id.clone(), lease.uid)).copied();
    }
}
