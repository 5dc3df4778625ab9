//! How a command names jobs, and what it finds.

use crate::ids::{IdPrefix, LeaseId, Uid};

#[derive(Debug)]
pub enum Selection {
    Ids(Vec<IdPrefix>),
    /// The actor's of that name. For an admin, everyone's.
    Name(String),
    Mine,
}

impl Selection {
    /// Whether a name that was typed is a job's name or its label.
    pub fn is_among(wanted: &str, names: [&str; 2]) -> bool {
        names.iter().any(|name| name.trim() == wanted.trim())
    }
}

/// A request, from its first rank's arrival to its lease's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Job {
    pub id: LeaseId,
    pub uid: Uid,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Gathering,
    Queued,
    /// It was queued before a restart, and has not asked again yet.
    Absent,
    Running,
}
