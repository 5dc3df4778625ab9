//! Becoming the command: same pid, descriptors, signal state and exit status.

use std::{
    convert::Infallible,
    env,
    ffi::OsString,
    io,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use gpubroker_client::{Location, apply_grant};
use gpubroker_proto::v1;
use rustix::fs::{Access, access};

use crate::{
    Failure, InheritedSignals, Progress,
    fence::Fence,
    launch::{self, deepspeed, pmix},
    multiplexer,
    preload::{self, PmixArgs},
    seat,
};

/// How many characters of each end of a command line are sent. The broker shortens it further.
const SENT_OF_EACH_END: usize = 128;

/// A command that was found, so that a typing slip fails before the wait and not after it.
pub struct Task {
    program: PathBuf,
    words: Vec<OsString>,
    /// Variables that it does not inherit.
    dropped: &'static [&'static str],
    added: Vec<(&'static str, OsString)>,
}

impl Task {
    pub fn find(words: Vec<OsString>, also_in_working_directory: bool) -> Result<Self, Failure> {
        let name = words.first().cloned().unwrap_or_default();
        let candidates: Vec<PathBuf> = if name.as_bytes().contains(&b'/') {
            vec![PathBuf::from(&name)]
        } else {
            let path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
            let folders = env::split_paths(&path).chain(also_in_working_directory.then(PathBuf::new));
            let files = folders
                .map(|folder| Path::new(".").join(folder).components().collect::<PathBuf>().join(&name));
            files.filter(|_| !name.is_empty()).collect()
        };
        let mut failure = Failure::NotFound(name.clone());
        for program in candidates {
            match program.metadata() {
                Ok(file) if file.is_file() && access(&program, Access::EXEC_OK).is_ok() => {
                    return Ok(Self { program, words, dropped: &[], added: Vec::new() });
                }
                Ok(_) => {
                    failure = Failure::CannotRun {
                        command: name.clone(),
                        cause: io::ErrorKind::PermissionDenied.into(),
                    }
                }
                Err(_) => {}
            }
        }
        Err(failure)
    }

    /// One that another process will look for.
    pub fn elsewhere(words: Vec<OsString>) -> Self {
        Self {
            program: words.first().cloned().unwrap_or_default().into(),
            words,
            dropped: &[],
            added: Vec::new(),
        }
    }

    pub(crate) fn without(self, dropped: &'static [&'static str]) -> Self {
        Self { dropped, ..self }
    }

    /// Prepares a rank for its own use of PMIx.
    pub(crate) fn with_pmix(self, options: &PmixArgs) -> Result<Self, Failure> {
        let mut added = options.variables()?;
        added.extend(pmix::for_later_clients());
        Ok(Self { added, ..self })
    }

    /// Waits for a seat and execs in it.
    pub fn run_in_seat(
        self,
        request: v1::AcquireRequest,
        location: Location,
        verbose: bool,
        signals: InheritedSignals,
    ) -> Result<Infallible, Failure> {
        self.run_observed(request, location, verbose, signals, &|_| {})
    }

    /// Like [`Self::run_in_seat`], and tells how far it has come.
    pub fn run_observed(
        mut self,
        mut request: v1::AcquireRequest,
        location: Location,
        verbose: bool,
        signals: InheritedSignals,
        observe: &dyn Fn(Progress<'_>),
    ) -> Result<Infallible, Failure> {
        (request.command, request.holder_is_job) = (self.describe(), true);
        let stands_alone = request.launch.is_none() && !request.from_hook;
        if stands_alone {
            multiplexer::refuse_a_running_server(&self.program, &self.words)?;
        }
        let deepspeed = deepspeed::Runner::of(&self.words);
        launch::default_to(&mut request, deepspeed.as_ref().and_then(|runner| runner.gpus));
        let wants_fence = request.options.as_ref().is_some_and(|options| options.fence);
        let names_a_lease = request.options.as_ref().is_some_and(|options| !options.lease.is_empty());
        let mut fence = wants_fence.then(|| Fence::prepare(&location)).transpose()?;
        let grant = pmix::asking_if_needed(request, |request| {
            seat::acquire_once(request, &location, verbose, observe)
        })?;
        // One may have started during the wait.
        if stands_alone {
            multiplexer::refuse_a_running_server(&self.program, &self.words)?;
            self.added.extend(multiplexer::confine(&self.program, &mut self.words, &grant));
        }
        seat::bind(None, &grant)?;
        // It does not descend from that lease's job, and so has not inherited its fence.
        if names_a_lease && fence.is_none() && !grant.foreign_device_files.is_empty() {
            fence = Some(Fence::prepare(&location)?);
        }
        if let Some(fence) = fence {
            fence.raise(&grant.foreign_device_files)?;
        } else if let Some(runner) = deepspeed {
            runner.confine(&mut self.words, &grant)?;
        }
        observe(Progress::Starting(&grant));
        self.exec(signals, |command| apply_grant(&grant, Some(&location), command))
    }

    pub(crate) fn exec(
        &self,
        signals: InheritedSignals,
        prepare: impl Fn(&mut Command) -> &mut Command,
    ) -> Result<Infallible, Failure> {
        let exec = |command: &mut Command| prepare(self.complete(command, signals)).exec();
        let mut cause = exec(Command::new(&self.program).arg0(&self.words[0]));
        // A script without `#!` is the shell's. glibc's `execvp` sees to that, and musl's does not.
        if cause.raw_os_error() == Some(libc::ENOEXEC) {
            cause = exec(Command::new("/bin/sh").arg(&self.program));
        }
        Err(self.explain(cause))
    }

    fn complete<'a>(&self, command: &'a mut Command, signals: InheritedSignals) -> &'a mut Command {
        command.args(&self.words[1..]).envs(self.added.iter().cloned()).envs(preload::to_check_finalize());
        for name in self.dropped {
            command.env_remove(name);
        }
        let restore = move || {
            signals.restore();
            Ok(())
        };
        // SAFETY: `exec` does not fork, and the closure makes only system calls.
        unsafe { command.pre_exec(restore) }
    }

    fn explain(&self, cause: io::Error) -> Failure {
        // The file was there, so what is missing is most likely its interpreter.
        let cause = match cause.kind() {
            io::ErrorKind::NotFound => {
                io::Error::other("it, or the interpreter in its first line, is missing")
            }
            _ => cause,
        };
        Failure::CannotRun { command: self.words[0].clone(), cause }
    }

    /// Its command line, as `status` shows it.
    pub fn describe(&self) -> String {
        let words =
            self.program.file_name().into_iter().chain(self.words[1..].iter().map(OsString::as_os_str));
        let mut line = Vec::from_iter(words.map(|word| word.to_string_lossy())).join(" ");
        let mut places = line.char_indices().map(|(at, _)| at);
        if let Some((start, end)) = places.nth(SENT_OF_EACH_END).zip(places.nth_back(SENT_OF_EACH_END)) {
            line.replace_range(start..end, "...");
        }
        line
    }
}
