//! A job's private directory. It is named by the job's id, and holds its record and its output.

use std::{
    env,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt, symlink},
    path::{self, Path, PathBuf},
};

use gpubroker_launcher_shim::say;
use rustix::fs::{OFlags, fcntl_setfl};

use super::{error::JobError, record::Record};
use crate::{ids::IdPrefix, text};

const RECORD: &str = "record";
/// A link, if the user chose the file.
const OUTPUT: &str = "output";
/// How many matches of an ambiguous prefix are named.
const NAMED: usize = 10;

pub(super) struct Directory(PathBuf);

pub(super) struct ChosenOutput<'a>(&'a Path, File);

impl<'a> ChosenOutput<'a> {
    /// Like a shell, it waits for a named pipe's reader.
    pub(super) fn open(path: &'a Path) -> Result<Self, JobError> {
        let is_a_pipe = || fs::metadata(path).is_ok_and(|it| it.file_type().is_fifo());
        let opened = match open_output(path, libc::O_NONBLOCK) {
            Ok(file) => fcntl_setfl(&file, OFlags::APPEND).map(|()| file).map_err(io::Error::from),
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) && is_a_pipe() => {
                say(format!(
                    "waiting for something to read the pipe {}",
                    text::plain(&path.to_string_lossy())
                ));
                open_output(path, 0)
            }
            failed => failed,
        };
        opened
            .map(|file| Self(path, file))
            .map_err(|source| JobError::CannotWrite { path: path.into(), source })
    }
}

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
    pub(super) fn discard(&self) {
        fs::remove_dir_all(&self.0).ok();
    }

    pub(super) fn create_record(&self) -> Result<Record, JobError> {
        Record::create(&self.0.join(RECORD)).map_err(|source| self.failed(source))
    }

    pub(super) fn record(&self) -> Result<Record, JobError> {
        File::open(self.0.join(RECORD)).map(Record).map_err(|source| self.failed(source))
    }

    pub(super) fn create_output(&self, chosen: Option<ChosenOutput<'_>>) -> Result<File, JobError> {
        let own = self.0.join(OUTPUT);
        let created = match chosen {
            None => open_output(&own, 0),
            Some(ChosenOutput(path, file)) => {
                path::absolute(path).and_then(|to| symlink(to, own)).map(|()| file)
            }
        };
        created.map_err(|source| self.failed(source))
    }

    pub(super) fn output_path(&self) -> PathBuf {
        let own = self.0.join(OUTPUT);
        fs::read_link(&own).unwrap_or(own)
    }

    pub(super) fn failed(&self, source: io::Error) -> JobError {
        JobError::Directory { path: self.0.parent().unwrap_or(&self.0).into(), source }
    }
}

/// It appends, so that the job does not overwrite what the broker tells it.
fn open_output(path: &Path, flags: i32) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).custom_flags(libc::O_NOCTTY | flags).open(path)
}

/// Not beside the socket: a private broker's directory is in memory, and the service's is not the user's.
fn all_jobs() -> Result<PathBuf, JobError> {
    let chosen = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let usual = || Some(env::home_dir().filter(|home| home.is_absolute())?.join(".local/state"));
    Ok(chosen.or_else(usual).ok_or(JobError::NoHome)?.join("gpubroker/jobs"))
}
