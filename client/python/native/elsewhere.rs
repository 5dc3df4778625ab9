//! The variables for a task on another node.

use std::{collections::BTreeMap, ffi::OsString};

use pyo3::prelude::*;

type Edits = BTreeMap<String, Option<String>>;

#[pyfunction]
pub fn edits_for_another_node(granted: Edits, current: BTreeMap<OsString, OsString>) -> Edits {
    let text = |text: OsString| text.to_string_lossy().into_owned();
    let current = current.into_iter().map(|(name, value)| (text(name), text(value))).collect();
    gpubroker_client::edits_for_another_node(&granted, &current)
}
