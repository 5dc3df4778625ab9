//! The stored format without the disk, for the ledger's simulation.

use std::collections::BTreeSet;

use super::{database::Rows, records};
use crate::{
    inventory::Inventory,
    ledger::{Change, Ledger, Recovered},
};

#[derive(Default)]
pub struct MemoryStore {
    pub rows: Rows,
    is_behind: bool,
}

impl MemoryStore {
    pub fn save(&mut self, ledger: &Ledger, mut changes: BTreeSet<Change>, fail: bool) -> Result<(), String> {
        if std::mem::replace(&mut self.is_behind, fail) && !fail {
            self.rows.clear();
            changes = ledger.all_records();
        }
        for change in changes.into_iter().filter(|_| !fail) {
            match records::encode(ledger, change) {
                Some(value) => self.rows.insert(records::key(change), value),
                None => self.rows.remove(&records::key(change)),
            };
        }
        if fail { Err("no space".to_owned()) } else { Ok(()) }
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    pub fn load(&self, inventory: &Inventory) -> Recovered {
        let (recovered, all_read) = records::decode(&self.rows, true, inventory);
        assert!(all_read);
        recovered
    }
}
