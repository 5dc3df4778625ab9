//! A shell line that a test runs, and how it ended.

use std::{
    fs,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::NamedTempFile;

use super::wait_for;

/// Its process group is killed if it is dropped unfinished.
pub struct Job {
    line: String,
    child: Child,
    output: [NamedTempFile; 2],
}

#[derive(Debug)]
pub struct Outcome {
    pub line: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Job {
    pub fn start(line: &str, command: &mut Command) -> Self {
        let output = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let [stdout, stderr] = output.each_ref().map(|file| file.as_file().try_clone().unwrap());
        let child =
            command.process_group(0).stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap();
        Self { line: line.to_owned(), child, output }
    }

    /// Bash execs a line's only command, so this is also that command's pid.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output[0]).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output[1]).unwrap()).into_owned()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until it has written this to stderr.
    #[track_caller]
    pub fn says(&self, words: &str) {
        wait_for(&format!("`{}` to say {words:?}", self.line), || {
            self.stderr().contains(words).then_some(())
        });
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let status = wait_for(&format!("`{}` to end", self.line), || self.child.try_wait().unwrap());
        Outcome { line: self.line.clone(), status, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Kills only its first process.
    #[track_caller]
    pub fn kill(self) {
        kill(self.pid(), Signal::KILL);
        assert_eq!(self.finish().status.signal(), Some(9));
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- `{}`\n{}{}", self.line, self.stdout(), self.stderr());
        }
        if !self.has_ended() {
            kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
            self.child.wait().ok();
        }
    }
}

impl Outcome {
    /// Its stdout, trimmed, once it has succeeded.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert!(self.status.success(), "`{}`: {}\n{}{}", self.line, self.status, self.stdout, self.stderr);
        self.stdout.trim()
    }

    /// Checks the exit code, and that stderr has all these words.
    #[track_caller]
    pub fn fails(&self, code: i32, words: &[&str]) -> &Self {
        assert_eq!(self.status.code(), Some(code), "{self:#?}");
        assert!(words.iter().all(|words| self.stderr.contains(words)), "wanted {words:?} in {self:#?}");
        self
    }
}

/// A SIGSTOP takes effect only once the process has been scheduled, so that is waited for.
pub fn kill(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
    let is_stopped =
        || fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") T "));
    wait_for("the stop", || (signal != Signal::STOP || is_stopped() || !is_running(pid)).then_some(()));
}

/// False for a zombie.
pub fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
