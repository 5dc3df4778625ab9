//! The ledger on disk, in sled.
//!
//! A flush survives the broker's death, though not a power cut. That is enough, because a reboot
//! ends every lease. A store that cannot be read is set aside, never deleted.

mod database;
mod history;
#[cfg(test)]
pub mod memory;
mod records;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use database::{Database, Rows};
pub use history::History;
use records::Header;

use crate::{
    inventory::Inventory,
    ledger::{Change, Ledger, Recovered},
};

/// Raise it with any change that the last release could not read, and add a migration.
const FORMAT: u32 = 1;
const HEADER_KEY: &str = "header";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} is in format {found}, and this gpubroker reads only up to {FORMAT}; run the newer gpubroker that wrote it", path.display())]
    NewerFormat { path: PathBuf, found: u32 },
}

pub struct Store {
    dir: PathBuf,
    boot_id: String,
    generation: u64,
    /// `None` after a failure, since sled then refuses everything until it is opened again.
    open: Option<Open>,
}

struct Open {
    database: Database,
    /// Holds the last generation too. A database that is behind it has lost something.
    witness: File,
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
    pub fn open(dir: &Path, boot_id: String, inventory: &Inventory) -> Result<(Self, Loaded), StoreError> {
        let mut store = Self { dir: dir.to_owned(), boot_id, generation: 0, open: None };
        let witnessed: Option<u64> = fs::read_to_string(dir.join("generation"))
            .ok()
            .and_then(|text| text.strip_suffix('\n')?.trim().parse().ok());
        let (mut open, rows) = Open::new(dir)?;
        let header = rows.get(HEADER_KEY);
        if let Some(found) =
            header.and_then(|bytes| records::format_of(bytes)).filter(|&found| found > FORMAT)
        {
            return Err(StoreError::NewerFormat { path: dir.to_owned(), found });
        }

        let header: Option<Header> = header.and_then(|bytes| serde_json::from_slice(bytes).ok());
        let same_boot = header.as_ref().is_some_and(|header| header.boot_id == store.boot_id);
        let (recovered, all_read) = records::decode(&rows, same_boot, inventory);
        let is_whole = all_read
            && witnessed.is_some()
            && header
                .as_ref()
                .is_some_and(|header| header.digest == open.digest && Some(header.generation) >= witnessed);
        if !is_whole && open.database.had_content {
            drop(open);
            database::set_aside(dir, "it may have lost records")?;
            open = Open::new(dir)?.0;
        }
        store.generation = header.map_or(0, |header| header.generation).max(witnessed.unwrap_or(0));
        store.open = Some(open);
        Ok((store, Loaded { recovered, is_whole }))
    }

    /// Brings the store up to date with the ledger, all at once or not at all.
    pub fn save(&mut self, ledger: &Ledger, mut changes: BTreeSet<Change>) -> Result<(), StoreError> {
        if changes.is_empty() && self.open.as_ref().is_none_or(|open| open.is_current) {
            return Ok(());
        }
        let mut open = match self.open.take() {
            Some(open) => open,
            None => Open::new(&self.dir)?.0,
        };
        let mut batch = sled::Batch::default();
        if !open.is_current {
            changes = ledger.all_records();
            open.digest = 0;
            std::mem::take(&mut open.keys).iter().for_each(|key| batch.remove(key.as_str()));
        }
        for change in changes {
            let key = records::key(change);
            let value = records::encode(ledger, change);
            let toggled =
                if value.is_some() { open.keys.insert(key.clone()) } else { open.keys.remove(&key) };
            open.digest ^= if toggled { hash(&key) } else { 0 };
            match value {
                Some(value) => batch.insert(key.as_str(), value),
                None => batch.remove(key.as_str()),
            }
        }
        self.generation += 1;
        let header = Header {
            format: FORMAT,
            boot_id: self.boot_id.clone(),
            generation: self.generation,
            digest: open.digest,
        };
        batch.insert(HEADER_KEY, records::to_json(&header));

        let witness = format!("{:20}\n", self.generation);
        let written =
            open.database.write(batch).and_then(|()| open.witness.write_all_at(witness.as_bytes(), 0));
        written.map_err(in_dir(&self.dir))?;
        self.open = Some(Open { is_current: true, ..open });
        Ok(())
    }

    /// Writes everything afresh, after the directory was deleted.
    pub fn rewrite(&mut self, ledger: &Ledger) -> Result<(), StoreError> {
        self.open = None;
        self.save(ledger, ledger.all_records())
    }
}

impl Open {
    fn new(dir: &Path) -> Result<(Self, Rows), StoreError> {
        let (database, rows) = Database::open(dir)?;
        let witness = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(dir.join("generation"))
            .map_err(in_dir(dir))?;
        witness.set_len(21).map_err(in_dir(dir))?;
        let keys: BTreeSet<String> = rows.keys().filter(|key| *key != HEADER_KEY).cloned().collect();
        let digest = keys.iter().fold(0, |digest, key| digest ^ hash(key));
        Ok((Self { database, witness, keys, digest, is_current: false }, rows))
    }
}

fn hash(key: &str) -> u64 {
    gpubroker_client::stable_hash(key.as_bytes())
}

fn in_dir(dir: &Path) -> impl FnOnce(io::Error) -> StoreError + '_ {
    |source| StoreError::Io { path: dir.to_owned(), source }
}
