//! The variables for a task on another node, whose broker was told nothing of this process's.

use std::collections::BTreeMap;

/// New values by name. `None` unsets.
pub type Edits = BTreeMap<String, Option<String>>;
/// By name: the user's value, then the one that a lease wrote.
type Undo = BTreeMap<String, (Option<String>, Option<String>)>;

const ABOUT_THIS_NODE: &[&str] = &[
    // MPS renumbers devices, and the other node's broker has not allowed for that.
    "CUDA_MPS_PIPE_DIRECTORY",
    "CUDA_VISIBLE_DEVICES",
    "GPUBROKER_SOCKET",
    "GPU_DEVICE_ORDINAL",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
];
/// A grant of a share sets the first of each, which is for a user who has set none of them.
const MEMORY_SETTINGS: &[&[&str]] =
    &[&["XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"], &["TF_FORCE_GPU_ALLOW_GROWTH"]];

/// For a task that would otherwise have the `current` variables. It also undoes the lease that those are
/// from, and drops their view of this node's GPUs and its socket.
pub fn edits_for_another_node(granted: &Edits, current: &BTreeMap<String, String>) -> Edits {
    // The broker likewise ignores a record that it cannot read.
    let record: Option<Undo> =
        current.get("GPUBROKER_LEASE_UNDO").and_then(|json| serde_json::from_str(json).ok());
    let unchanged =
        record.into_iter().flatten().filter(|(name, (_, written))| current.get(name) == written.as_ref());
    let undone = Edits::from_iter(unchanged.map(|(name, (before, _))| (name, before)));
    let users_own = |name: &str| {
        undone.get(name).map_or(current.get(name), Option::as_ref).filter(|value| !value.is_empty()).cloned()
    };

    let mut edits = undone.clone();
    let of_the_lease = current.keys().map(String::as_str).filter(|name| name.starts_with("GPUBROKER_LEASE"));
    edits.extend(of_the_lease.chain(ABOUT_THIS_NODE.iter().copied()).map(|name| (name.into(), None)));
    edits.extend(granted.clone());
    for names in MEMORY_SETTINGS {
        if granted.contains_key(names[0]) && names.iter().any(|name| users_own(name).is_some()) {
            edits.extend(names.iter().map(|&name| (name.into(), users_own(name))));
        }
    }
    edits
}
