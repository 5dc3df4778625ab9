//! A task's options and surroundings: what they ask of the node, and which variables a grant sets. Pure.
//!
//! The broker does this for every client, so that the shim and the libraries cannot disagree.

mod amd;
mod binding;
mod cpus;
mod grant;
mod intel;
mod invalid;
mod memory;
mod nic;
mod nvidia;
mod resolve;
mod undo;
mod visibility;

use std::collections::BTreeMap;

pub use binding::Start;
pub use grant::{Granted, Intent};
pub use invalid::{Invalid, within_limit};
pub use nic::Network;
pub use resolve::{Enclosure, Spec, resolve};
pub use visibility::Visibility;

pub const LEASE: &str = "GPUBROKER_LEASE";
pub const MARK: &str = "GPUBROKER_LEASE_MARK";
/// Unlike the mark, no other user can read it.
pub const PROOF: &str = "GPUBROKER_LEASE_PROOF";
/// The mark of the seat in which `run` started a tmux server. A window without that seat's own variables
/// is outside it, though it inherits the server's limits.
pub const TOLD_SERVER: &str = "GPUBROKER_LEASE_TMUX";

/// The lease that a launch's ranks are to be served from. Unlike a mark, it is the same on every node.
pub const RESERVATION: &str = "GPUBROKER_LEASE_RESERVATION";

pub type Variables = BTreeMap<String, String>;
/// New values by name. `None` unsets.
pub type Edits = BTreeMap<String, Option<String>>;

pub struct TaskEnvironment {
    pub edits: Edits,
    pub device_ordinal: Option<u32>,
    pub notices: Vec<String>,
}

/// The entries of a comma-separated value.
fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}

/// The number that an entry starts with, which is how the runtimes read an index.
fn leading_index(entry: &str) -> Option<usize> {
    entry.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

fn set(edits: &mut Edits, name: &str, value: impl Into<String>) {
    edits.insert(name.to_owned(), Some(value.into()));
}
