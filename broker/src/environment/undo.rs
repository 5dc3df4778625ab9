//! Telling the user's values from those that an earlier lease wrote.
//!
//! Launchers copy the environment to other nodes, and shells outlive leases. So each grant saves
//! the originals beside its own values.

use std::collections::BTreeMap;

use super::{Edits, Variables};

const UNDO: &str = "GPUBROKER_LEASE_UNDO";

/// By name: the original value, then the written one.
type Record = BTreeMap<String, (Option<String>, Option<String>)>;

#[derive(Clone, Debug, Default)]
pub struct Inherited {
    pub current: Variables,
    /// As they were before any lease. A value that was changed since is the user's, and stays.
    pub original: Variables,
}

impl Inherited {
    pub fn new(current: Variables) -> Self {
        let record: Record =
            current.get(UNDO).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let mut original = current.clone();
        for (name, (before, written)) in record {
            if current.get(&name) == written.as_ref() {
                match before {
                    Some(value) => original.insert(name, value),
                    None => original.remove(&name),
                };
            }
        }
        Self { current, original }
    }

    /// Adds the record of these edits, and the edits that clear what an earlier lease left.
    pub(super) fn make_undoable(&self, edits: &mut Edits) {
        let changed = edits.iter().filter(|(name, written)| self.original.get(*name) != written.as_ref());
        let record: Record = changed
            .map(|(name, written)| (name.clone(), (self.original.get(name).cloned(), written.clone())))
            .collect();
        for name in self.current.keys().chain(self.original.keys()) {
            if self.current.get(name) != self.original.get(name) {
                edits.entry(name.clone()).or_insert_with(|| self.original.get(name).cloned());
            }
        }
        edits.insert(UNDO.to_owned(), serde_json::to_string(&record).ok());
    }
}
