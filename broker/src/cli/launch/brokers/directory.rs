//! The allocation's directory, as the keeper makes it and the agents read it.

use std::{
    env,
    fs::{self, DirBuilder, File},
    io::{self, BufReader},
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
    time::Duration,
};

use gpubroker_client::allocation_files;

use super::messages::{self, Plan, Started};
use crate::cli::launch::error::LaunchError;

const PLAN: &str = "plan";
/// For a `launch` on another of the job's nodes.
const STARTED: &str = "started";
/// The keeper keeps changing this file, and removes it to end the brokers.
const ALIVE: &str = "alive";
/// A line for each reason why nodes have no broker.
const LEFT_OUT: &str = "left-out";
const PREFIX: &str = "allocation-";
/// A batch system may kill the keeper before it has cleaned up.
const ABANDONED_AFTER: Duration = Duration::from_secs(30 * 86_400);

pub(super) struct Directory(pub PathBuf);

impl Directory {
    /// By default under the home directory, or the working directory where that cannot be written.
    pub fn create(parent: Option<&Path>, id: &str) -> Result<Self, LaunchError> {
        let under = |parent: &Path| {
            let dir = path::absolute(parent)?.join(format!("{PREFIX}{id}"));
            DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
            remove_abandoned(parent);
            let dir = Self(dir);
            dir.show_life().map(|()| dir)
        };
        let home = env::home_dir().unwrap_or_default().join(".gpubroker");
        let made = parent.map_or_else(|| under(&home).or_else(|_| under(".gpubroker".as_ref())), under);
        made.map_err(LaunchError::io("make the brokers' --shared-dir", parent.unwrap_or(&home)))
    }

    pub fn write_plan(&self, plan: &Plan) -> io::Result<()> {
        messages::send(&mut File::create(self.0.join(PLAN))?, plan)
    }

    pub fn read_plan(&self) -> io::Result<Plan> {
        messages::receive(BufReader::new(File::open(self.0.join(PLAN))?))
            .ok_or(io::ErrorKind::InvalidData.into())
    }

    pub fn write_started(&self, started: &Started) -> io::Result<()> {
        messages::send(&mut File::create(self.0.join(STARTED))?, started)
    }

    /// `None` too once the brokers are to end.
    pub fn read_started(&self) -> Option<Started> {
        self.sign_of_life()?;
        messages::receive(BufReader::new(File::open(self.0.join(STARTED)).ok()?))
    }

    /// Without the launcher's output, which follows a notice's first line.
    pub fn note_left_out(&self, notices: &[String]) -> io::Result<()> {
        let lines = Vec::from_iter(notices.iter().filter_map(|notice| notice.lines().next()));
        fs::write(self.0.join(LEFT_OUT), lines.join("\n"))
    }

    pub fn left_out(&self) -> Vec<String> {
        fs::read_to_string(self.0.join(LEFT_OUT)).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    pub fn show_life(&self) -> io::Result<()> {
        fs::write(self.0.join(ALIVE), fastrand::u64(..).to_string())
    }

    /// `None` once the brokers are to end.
    pub fn sign_of_life(&self) -> Option<Vec<u8>> {
        match fs::read(self.0.join(ALIVE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(read.unwrap_or_default()),
        }
    }

    pub fn end_brokers(&self) {
        fs::remove_file(self.0.join(ALIVE)).ok();
    }

    pub fn has_brokers(&self) -> bool {
        fs::read_dir(self.0.join(allocation_files::NODES)).is_ok_and(|mut nodes| nodes.next().is_some())
    }

    pub fn withdraw(&self, node: &str) {
        fs::remove_file(self.0.join(allocation_files::NODES).join(node)).ok();
    }

    /// As opposed to one that the user gave to `serve`.
    pub fn is_a_keepers(&self) -> bool {
        self.0.join(PLAN).exists()
    }

    pub fn remove(&self) {
        fs::remove_dir_all(&self.0).ok();
    }
}

fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let dir = Directory(entry.path());
        let age = fs::metadata(dir.0.join(ALIVE)).ok().and_then(|file| file.modified().ok()?.elapsed().ok());
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX) && dir.is_a_keepers();
        if is_ours && age > Some(ABANDONED_AFTER) {
            dir.remove();
        }
    }
}
