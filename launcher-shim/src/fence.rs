//! Stopping a command and its children from opening other GPUs, with Landlock.
//!
//! Landlock can only allow. So the fence allows everything beside the path to each forbidden file.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use gpubroker_client::Location;
use landlock::{
    AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr,
};

use crate::Failure;

pub struct Fence {
    ruleset: RulesetCreated,
    dev: PathBuf,
}

impl Fence {
    /// Fails at once where the kernel cannot fence, and not after the wait.
    pub fn prepare(location: &Location) -> Result<Self, Failure> {
        // Unless Refer is handled and allowed, Landlock forbids every move between directories.
        let handled = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(opening() | AccessFs::Refer);
        let ruleset = handled.and_then(Ruleset::create).map_err(cannot_fence)?;
        Ok(Self { ruleset, dev: location.sysfs_root.as_deref().unwrap_or(Path::new("/")).join("dev") })
    }

    /// `forbidden` is relative to `/dev`.
    pub fn raise(mut self, forbidden: &[String]) -> Result<(), Failure> {
        let dev = fs::canonicalize(&self.dev).map_err(cannot_fence)?;
        let forbidden: BTreeSet<PathBuf> = forbidden.iter().map(|file| dev.join(file)).collect();
        if forbidden.is_empty() {
            return Ok(());
        }
        let on_the_way: BTreeSet<&Path> =
            forbidden.iter().flat_map(|file| file.ancestors().skip(1)).collect();
        let entries =
            on_the_way.iter().flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten());
        // A link is judged by where it leads.
        let paths = entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
            .map(|entry| entry.path());
        let beside = paths.filter(|path| !forbidden.contains(path) && !on_the_way.contains(path.as_path()));
        let rules =
            beside.map(|path| (path, opening())).chain([(PathBuf::from("/"), AccessFs::Refer.into())]);
        for (path, access) in rules {
            // An entry may have gone since it was listed.
            if let Ok(handle) = PathFd::new(path) {
                self.ruleset =
                    self.ruleset.add_rule(PathBeneath::new(handle, access)).map_err(cannot_fence)?;
            }
        }
        self.ruleset.restrict_self().map(drop).map_err(cannot_fence)
    }
}

fn opening() -> BitFlags<AccessFs> {
    AccessFs::ReadFile | AccessFs::WriteFile
}

fn cannot_fence(cause: impl ToString) -> Failure {
    Failure::CannotFence(cause.to_string())
}
