//! A job's private directory. It is named by the job's id, and holds its record and its output.

use std::{
    env,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink},
    path::{self, Path, PathBuf},
};

use super::{error::JobError, record::Record};
use crate::{ids::IdPrefix, text};

const RECORD: &str = "record";
/// A link, if the user chose the file.
const OUTPUT: &str = "output";
/// How many matches of an ambiguous prefix are named.
const NAMED: usize = 10;

pub(super) struct Directory(PathBuf);

impl Directory {
    /// It has no id yet.
    pub(super) fn create() -> Result<Self, JobError> {
        let directory = Self(all_jobs()?.join(format!(".new-{}", uuid::Uuid::new_v4())));
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&directory.0);
        created.map_err(|source| directory.failed(source))?;
        Ok(directory)
    }

    pub(super) fn find(typed: &str) -> Result<Self, JobError> {
        let jobs = all_jobs()?;
        let unknown = || JobError::Unknown { id: typed.to_owned(), jobs: jobs.clone() };
        let prefix = IdPrefix::parse(typed).ok_or_else(unknown)?.to_string();
        let names = fs::read_dir(&jobs).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let names = names.filter_map(|name| name.into_string().ok());
        let mut ids =
            Vec::from_iter(names.filter(|id| id.starts_with(&prefix) && IdPrefix::parse(id).is_some()));
        ids.sort_unstable();
        match &ids[..] {
            [] => Err(unknown()),
            [id] => Ok(Self(jobs.join(id))),
            _ => Err(JobError::Ambiguous { prefix, matches: text::abridge(ids.iter(), NAMED) }),
        }
    }

    pub(super) fn id(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub(super) fn set_id(&mut self, id: &str) -> Result<(), JobError> {
        let named = self.0.with_file_name(id);
        fs::rename(&self.0, &named).map_err(|source| self.failed(source))?;
        self.0 = named;
        Ok(())
    }

    /// A waiter gets a new id from a broker that has lost its store.
    pub(super) fn add_id(&self, id: &str) {
        if id != self.id() {
            symlink(self.id(), self.0.with_file_name(id)).ok();
        }
    }

    /// For a job that never got an id.
    pub(super) fn discard(self) {
        fs::remove_dir_all(self.0).ok();
    }

    pub(super) fn create_record(&self) -> Result<Record, JobError> {
        Record::create(&self.0.join(RECORD)).map_err(|source| self.failed(source))
    }

    pub(super) fn record(&self) -> Result<Record, JobError> {
        File::open(self.0.join(RECORD)).map(Record).map_err(|source| self.failed(source))
    }

    /// It appends, so that the job does not overwrite what the broker tells it.
    pub(super) fn create_output(&self, chosen: Option<&Path>) -> Result<File, JobError> {
        let mut options = File::options();
        options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOCTTY);
        let own = self.0.join(OUTPUT);
        let Some(chosen) = chosen else { return options.open(own).map_err(|source| self.failed(source)) };
        let file =
            options.open(chosen).map_err(|source| JobError::CannotWrite { path: chosen.into(), source })?;
        path::absolute(chosen)
            .and_then(|chosen| symlink(chosen, own))
            .map_err(|source| self.failed(source))?;
        Ok(file)
    }

    pub(super) fn output_path(&self) -> PathBuf {
        let own = self.0.join(OUTPUT);
        fs::read_link(&own).unwrap_or(own)
    }

    pub(super) fn failed(&self, source: io::Error) -> JobError {
        JobError::Directory { path: self.0.parent().unwrap_or(&self.0).into(), source }
    }
}

/// Not beside the socket: a private broker's directory is in memory, and the service's is not the user's.
fn all_jobs() -> Result<PathBuf, JobError> {
    let chosen = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let usual = || Some(env::home_dir().filter(|home| home.is_absolute())?.join(".local/state"));
    Ok(chosen.or_else(usual).ok_or(JobError::NoHome)?.join("gpubroker/jobs"))
}
