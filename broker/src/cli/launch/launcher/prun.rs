//! The `prun` of PRRTE 3.0 passes on no variables, and exits with 0 whatever its ranks do. So a shell
//! around each rank reads the variables from one file, and notes a failure in another.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    os::unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::{spelling::Tasks, variables};
use crate::cli::launch::site::Batch;

/// With the trap, the shell outlasts a signal to the rank's process group.
const AROUND_A_RANK: &str = r#"trap : HUP INT TERM USR1 USR2; [ ! -e "$0" ] || . "$0"; "$@" || { s=$?; [ ! -e "$0" ] || echo $s >> "$0.failed"; exit $s; }"#;

pub(super) struct Notes {
    /// In a file, since any user can read a command line.
    exports: Vec<u8>,
    path: PathBuf,
}

impl Notes {
    pub fn wrap(tasks: &mut Tasks, batch: &Batch, dir: &Path) -> Self {
        let path = dir.join(format!("prun-{}", uuid::Uuid::new_v4().simple()));
        let export = |(name, value): (String, OsString)| {
            let value = shlex::bytes::try_quote(value.as_bytes()).unwrap_or_default();
            [b"command export ", name.as_bytes(), b"=", &value, b" 2> /dev/null\n"].concat()
        };
        let shell = ["/bin/sh".into(), "-c".into(), AROUND_A_RANK.into(), path.clone().into(), "env".into()];
        let before: Vec<OsString> = shell.into_iter().chain(tasks.assignments().map(Into::into)).collect();
        tasks.words.splice(..0, before);
        Self { exports: variables::for_other_nodes(batch).flat_map(export).collect(), path }
    }

    pub fn write(&self) -> io::Result<()> {
        File::options().write(true).create_new(true).mode(0o600).open(&self.path)?.write_all(&self.exports)
    }

    /// Removes the files. Returns the exit code of the first rank that failed.
    pub fn finish(self) -> Option<i32> {
        let failed = self.path.with_extension("failed");
        let codes = fs::read_to_string(&failed);
        [self.path, failed].iter().for_each(|file| drop(fs::remove_file(file)));
        Some(codes.ok()?.lines().find_map(|code| code.parse().ok()).unwrap_or(1))
    }
}
