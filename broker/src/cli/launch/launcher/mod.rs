//! The site's launcher: which one it is, and the command lines that it is given.

mod exports;
mod line;
mod prun;
mod spelling;
mod variables;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

pub(super) use line::Line;
use serde::{Deserialize, Serialize};
pub(super) use spelling::Tasks;
use spelling::{Kind, Options};
pub(super) use variables::VISIBILITY;

use super::{error::LaunchError, site::Batch};

/// An MPI library's own launcher comes first: under `srun`, one that lacks Slurm's PMI starts each rank alone.
const DEFAULTS: [&str; 4] = ["mpirun", "mpiexec", "srun", "prun"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Launcher {
    kind: Kind,
    program: String,
    /// The user's own.
    options: Options,
}

impl Launcher {
    pub fn find(named: Option<&str>) -> Result<Self, LaunchError> {
        let Some(named) = named else {
            let mut found = DEFAULTS.into_iter().filter(|name| on_path(name).is_some()).map(Self::named);
            let first = found.next().ok_or(LaunchError::NoLauncher)?;
            return first.or_else(|error| found.find_map(Result::ok).ok_or(error));
        };
        Self::named(named)
    }

    fn named(line: &str) -> Result<Self, LaunchError> {
        let words = shlex::split(line).unwrap_or_default();
        let (program, arguments) = words.split_first().ok_or(LaunchError::BadLauncher(line.to_owned()))?;
        let launcher = Self {
            kind: identify(program, arguments)?,
            program: program.clone(),
            options: Options(arguments.to_vec()),
        };
        if let Some(option) = launcher.options.that_choose_hosts(launcher.kind) {
            return Err(LaunchError::LauncherChooses(option.to_owned()));
        }
        if let Some(option) = launcher.options.that_choose_gpus(launcher.kind) {
            return Err(LaunchError::LauncherChoosesGpus(option.to_owned()));
        }
        Ok(launcher)
    }

    /// The program is then looked for from another directory than ours.
    pub fn changes_directory(&self) -> bool {
        self.options.change_directory()
    }

    pub fn is_told_not_to_bind(&self) -> bool {
        self.options.leave_binding_to_us(self.kind)
    }

    /// `scratch` is a directory that only the user can read, and that the ranks see.
    pub fn line_for_job(&self, mut tasks: Tasks, batch: &Batch, scratch: &Path) -> Line {
        let notes = (self.kind == Kind::Prun).then(|| prun::Notes::wrap(&mut tasks, batch, scratch));
        let mut command = self.command(batch);
        if batch.id().is_some() {
            variables::remove(&mut command, &VISIBILITY);
        }
        command.args(self.options.for_tasks(self.kind, tasks, batch));
        Line::new(command, notes)
    }

    /// Starts `words` once on each host, or on each of a Slurm job's nodes if there are none.
    pub fn line_for_brokers(&self, hosts: &[String], words: Vec<std::ffi::OsString>, batch: &Batch) -> Line {
        let mut command = self.command(batch);
        command.env("GPUBROKER_HOOK", "off");
        if batch.id().is_none() {
            // They are the first job's, and must not limit the others.
            variables::remove(&mut command, &VISIBILITY);
        }
        let variables = [("GPUBROKER_HOOK".to_owned(), "off".to_owned())].into();
        let tasks = Tasks { hosts: hosts.iter().map(|host| (host.clone(), 1)).collect(), variables, words };
        command.args(match self.kind {
            Kind::Srun => spelling::srun_for_brokers(&self.options, tasks, batch),
            kind => self.options.for_tasks(kind, tasks, batch),
        });
        Line::new(command, None)
    }

    /// In a Slurm job that is plain `srun`, whose step may outlast the jobs and lose a node.
    pub fn for_brokers(&self, batch: &Batch) -> Self {
        let srun =
            |program: &str| Self { kind: Kind::Srun, program: program.into(), options: Options::default() };
        match batch {
            Batch::Slurm(_) if self.kind != Kind::Srun => srun("srun"),
            Batch::Slurm(_) if Kind::of_file(self.program.as_ref()).is_some() => srun(&self.program),
            _ => Self { options: self.options.for_brokers(), ..self.clone() },
        }
    }

    /// Whether a task's end is also the end of whatever it has started.
    pub fn ends_descendants(&self) -> bool {
        self.kind == Kind::Srun
    }

    fn command(&self, batch: &Batch) -> Command {
        let mut command = Command::new(&self.program);
        variables::remove(&mut command, &variables::NOT_FOR_RANKS);
        if let Batch::Slurm(job) = batch {
            job.prepare(&mut command);
        }
        command
    }
}

/// The program's name, if that is a launcher's.
pub(super) fn name_of(program: &Path) -> Option<&str> {
    program.file_name()?.to_str().filter(|name| DEFAULTS.contains(name) || Kind::of_file(program).is_some())
}

/// By its name if that tells, since a sweep starts thousands of us.
fn identify(program: &str, arguments: &[String]) -> Result<Kind, LaunchError> {
    let file = if program.contains('/') { Some(program.into()) } else { on_path(program) };
    let by_name =
        |file: PathBuf| Kind::of_file(&file).or_else(|| Kind::of_file(&fs::canonicalize(file).ok()?));
    if let Some(kind) = file.filter(|file| file.is_file()).and_then(by_name) {
        return Ok(kind);
    }
    let version = Command::new(program).args(arguments).arg("--version").stdin(Stdio::null()).output();
    let version = version.map_err(|source| LaunchError::CannotRun { program: program.to_owned(), source })?;
    Kind::of_version(&String::from_utf8_lossy(&[version.stdout, version.stderr].concat()))
        .ok_or_else(|| LaunchError::UnknownLauncher(program.to_owned()))
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|file| file.is_file())
}
