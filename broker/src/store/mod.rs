//! The ledger on disk.
//!
//! A write survives the broker's death, though not a power cut. That is enough, because a reboot
//! ends every lease. A store that cannot be read is set aside, never deleted.

#[cfg(test)]
mod cost;
mod database;
mod exits;
mod files;
mod history;
mod journal;
#[cfg(test)]
pub mod memory;
mod records;
mod replica;
mod reserve;
mod totals;

use std::{
    collections::BTreeSet,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use database::Rows;
pub use exits::{join_exits, record_exit};
use files::Files;
use gpubroker_client::HOST_PID_NAMESPACE;
pub use history::History;
use journal::Batch;
pub use records::carry_over;
use records::{HEADER_KEY, Header};
pub use replica::Replica;

use crate::{
    inventory::Inventory,
    ledger::{Change, Ledger, Recovered},
};

/// Raise it with any change that the last release could not read, and add a migration.
const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error(
        "{}: {source}; it is left as it is. Remove the cause, or delete that directory: running jobs are then found again",
        path.display()
    )]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{}: it is in format {found}, and this gpubroker reads only up to {FORMAT}; run the newer gpubroker that wrote it", path.display())]
    NewerFormat { path: PathBuf, found: u32 },
    #[error(
        "{}: its leases are of processes that cannot be seen from this container; start the broker outside it, \
         with `gpubroker status`, or delete that directory if those jobs have ended",
        .0.display()
    )]
    AnotherNamespace(PathBuf),
}

/// What stored pids and times are relative to.
pub struct Epoch {
    pub boot_id: String,
    /// The inode of the broker's pid namespace.
    pub pid_namespace: u64,
}

pub struct Store {
    dir: PathBuf,
    /// Repeats the last generation. It lies beside the socket, so a database that is behind it has
    /// lost its end, or was not the one last used.
    generation_file: PathBuf,
    epoch: Epoch,
    generation: u64,
    /// `None` after a failure, since sled then refuses everything until it is opened again.
    open: Option<Open>,
}

struct Open {
    files: Files,
    keys: BTreeSet<String>,
    /// The hashes of `keys`, combined.
    digest: u64,
    /// Whether it holds the whole ledger, so that changes are enough.
    is_current: bool,
}

pub struct Loaded {
    pub recovered: Recovered,
    /// False when leases may be missing, so that their processes must be looked for.
    pub is_whole: bool,
}

impl Store {
    pub fn open(
        dir: &Path,
        generation_file: &Path,
        epoch: Epoch,
        inventory: &Inventory,
    ) -> Result<(Self, Loaded), StoreError> {
        let last_written = files::read_generation(generation_file);
        let mut store = Self {
            dir: dir.to_owned(),
            generation_file: generation_file.to_owned(),
            epoch,
            generation: 0,
            open: None,
        };
        let (mut open, rows) = reserve::with_reserve(dir, || store.open_files())?;
        let header = rows.get(HEADER_KEY);
        if let Some(found) =
            header.and_then(|bytes| records::format_of(bytes)).filter(|&found| found > FORMAT)
        {
            return Err(StoreError::NewerFormat { path: dir.to_owned(), found });
        }

        let header: Option<Header> = header.and_then(|bytes| serde_json::from_slice(bytes).ok());
        let of_this_boot = header.as_ref().filter(|header| header.boot_id == store.epoch.boot_id);
        let (recovered, all_read) = records::decode(&rows, of_this_boot.is_some(), inventory);
        let sees_its_processes =
            |header: &Header| [header.pid_namespace, HOST_PID_NAMESPACE].contains(&store.epoch.pid_namespace);
        if !recovered.leases.is_empty() && !of_this_boot.is_some_and(sees_its_processes) {
            return Err(StoreError::AnotherNamespace(dir.to_owned()));
        }
        let is_sound = all_read
            && header.as_ref().is_some_and(|header| {
                header.digest == open.digest && Some(header.generation) >= last_written
            });
        if !is_sound && open.files.had_content() {
            drop(open);
            database::set_aside(dir, "it may have lost records")?;
            open = store.open_files()?.0;
        }
        store.generation = header.map_or(0, |header| header.generation).max(last_written.unwrap_or(0));
        store.open = Some(open);
        Ok((store, Loaded { recovered, is_whole: is_sound && last_written.is_some() }))
    }

    /// Brings the store up to date with the ledger, all at once or not at all.
    pub fn save(&mut self, ledger: &Ledger, mut changes: BTreeSet<Change>) -> Result<(), StoreError> {
        if changes.is_empty() && self.open.as_ref().is_none_or(|open| open.is_current) {
            return Ok(());
        }
        let mut open = match self.open.take() {
            Some(open) => open,
            None => self.open_files()?.0,
        };
        let mut batch = Batch::new();
        if !open.is_current {
            changes = ledger.all_records();
            open.digest = 0;
            batch.extend(std::mem::take(&mut open.keys).into_iter().map(|key| (key, None)));
        }
        for change in changes {
            let key = records::key(change);
            let value = records::encode(ledger, change);
            let toggled =
                if value.is_some() { open.keys.insert(key.clone()) } else { open.keys.remove(&key) };
            open.digest ^= if toggled { hash(&key) } else { 0 };
            batch.insert(key, value);
        }
        self.generation += 1;
        let header = Header {
            format: FORMAT,
            boot_id: self.epoch.boot_id.clone(),
            pid_namespace: self.epoch.pid_namespace,
            generation: self.generation,
            digest: open.digest,
        };
        batch.insert(HEADER_KEY.to_owned(), Some(records::to_json(&header)));
        open.files.write(batch, self.generation, !open.is_current).map_err(in_dir(&self.dir))?;
        self.open = Some(Open { is_current: true, ..open });
        Ok(())
    }

    /// Names the directory. Its path does not, since containers may each have their own.
    pub fn identity(&self) -> u64 {
        let numbers = std::fs::metadata(&self.dir).map(|dir| [dir.dev(), dir.ino()]).unwrap_or_default();
        gpubroker_client::stable_hash(numbers.map(u64::to_le_bytes).as_flattened())
    }

    /// Has the next write put everything there afresh, after the directory was deleted.
    pub fn reopen(&mut self) {
        self.open = None;
    }

    fn open_files(&self) -> Result<(Open, Rows), StoreError> {
        let (files, rows) = Files::open(&self.dir, &self.generation_file)?;
        let keys: BTreeSet<String> = rows.keys().filter(|key| *key != HEADER_KEY).cloned().collect();
        let digest = keys.iter().fold(0, |digest, key| digest ^ hash(key));
        Ok((Open { files, keys, digest, is_current: false }, rows))
    }
}

fn hash(key: &str) -> u64 {
    gpubroker_client::stable_hash(key.as_bytes())
}

fn in_dir(dir: &Path) -> impl FnOnce(io::Error) -> StoreError + '_ {
    |source| StoreError::Io { path: dir.to_owned(), source }
}
