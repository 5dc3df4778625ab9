//! A throwaway copy of this machine, where a test may install things and be another user.

use std::{ops::Deref, path::Path};

use crate::support::*;

pub const ROOT: u32 = 0;
pub const ALICE: u32 = 50001;
pub const BOB: u32 = 50002;

/// Dropping it ends all its processes.
pub struct Sandbox {
    namespaces: Job,
    host: Host,
}

impl Sandbox {
    /// The checkout and root's home are hidden, but for the `visible` folders.
    pub fn new(visible: &[&Path]) -> Self {
        let mut host = Host::bare();
        host.set("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        host.set("GPUBROKER_PRIVATE_DIR", "");
        host.write("bin/hold", include_str!("../../support/bin/hold"));
        host.run("mkdir -p seats && chmod 1777 . seats").ok();
        let mut command = host.command("unshare");
        command.args(["--mount", "--net", "--ipc", "--pid", "--kill-child"]);
        command.arg(repository().join("tests/e2e/admins/sandbox.sh")).arg(repository()).args(visible);
        let namespaces = Job::start("the sandbox", &mut command);
        namespaces.says("ready");
        let sandbox = Self { namespaces, host };
        let users = format!("useradd -m -u {ALICE} alice && useradd -m -u {BOB} bob");
        sandbox.run_as(ROOT, &format!("{users} && cp bin/hold /usr/local/bin")).ok();
        sandbox
    }

    /// Starts a line of bash inside, in the test's directory.
    pub fn start_as(&self, uid: u32, line: &str) -> Job {
        let namespace = |flag, name| format!("--{flag}=/proc/{}/ns/{name}", self.namespaces.pid());
        let mut command = self.host.command("nsenter");
        command.args([namespace("mount", "mnt"), namespace("net", "net"), namespace("ipc", "ipc")]);
        command.arg(namespace("pid", "pid_for_children"));
        command.args(["setpriv", "--clear-groups", &format!("--reuid={uid}"), &format!("--regid={uid}")]);
        let script = format!("unset HOME; export HOME=~; cd \"$TEST_DIR\" || exit\n{line}");
        Job::start(line, command.args(["bash", "--norc", "-c", &script]))
    }

    #[track_caller]
    pub fn run_as(&self, uid: u32, line: &str) -> Outcome {
        self.start_as(uid, line).finish()
    }

    /// Waits until the line succeeds.
    #[track_caller]
    pub fn until(&self, uid: u32, line: &str) {
        wait_for(line, || self.run_as(uid, line).status.success().then_some(()));
    }
}

impl Deref for Sandbox {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}
