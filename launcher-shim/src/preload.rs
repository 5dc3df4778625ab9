//! Has the command load `preload/pmix.c`, which publishes its seat for `--pmix`, and checks that it finalizes.

use std::{
    env,
    ffi::OsString,
    fs::{self, DirBuilder, OpenOptions},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    },
    path::{self, Path, PathBuf},
    process,
    time::UNIX_EPOCH,
};

use clap::{Parser, builder::BoolishValueParser};
use gpubroker_client::stable_hash;
use rustix::fs::{Access, access};

use crate::{Failure, launch::pmix};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/pmix.so"));

#[derive(Parser)]
#[command(next_help_heading = None)]
pub struct PmixArgs {
    /// Publish each rank's GPUs and NICs through PMIx, for it and its peers to read with PMIx_Get
    #[arg(long, env = "GPUBROKER_PMIX", value_parser = BoolishValueParser::new())]
    pmix: bool,
}

impl PmixArgs {
    /// What to set for the command. Nothing under a launcher that offers no PMIx.
    pub(crate) fn variables(&self) -> Result<Vec<(&'static str, OsString)>, Failure> {
        let Some(namespace) = env::var_os("PMIX_NAMESPACE").filter(|_| self.pmix) else {
            return Ok(Vec::new());
        };
        Ok(vec![preload().map_err(Failure::CannotPreload)?, ("GPUBROKER_LEASE_PMIX", namespace)])
    }
}

/// What to set for a rank whose launcher no longer sees whether it calls `PMIx_Finalize`. A correct program
/// does not need it, so it is no error if the library cannot be installed.
pub(crate) fn to_check_finalize() -> Vec<(&'static str, OsString)> {
    let variables =
        || Some(vec![preload().ok()?, ("GPUBROKER_LEASE_PMIX_ASKED", env::var_os("PMIX_NAMESPACE")?)]);
    pmix::must_check_finalize().then(variables).flatten().unwrap_or_default()
}

fn preload() -> Result<(&'static str, OsString), String> {
    let library = install()?.into_os_string();
    let mut list = env::var_os("LD_PRELOAD").unwrap_or_default();
    if !list.as_bytes().split(|byte| b": ".contains(byte)).any(|entry| entry == library.as_bytes()) {
        // Last, since some of the user's libraries have to be first.
        list.push(if list.is_empty() { "" } else { ":" });
        list.push(library);
    }
    Ok(("LD_PRELOAD", list))
}

/// It takes a file, as the rank's children may close a descriptor. Many sites mount /tmp with `noexec`.
fn install() -> Result<PathBuf, String> {
    let parents = [Some(env::temp_dir()), env::home_dir().map(|home| home.join(".cache"))];
    let mut causes = Vec::new();
    for parent in parents.into_iter().flatten() {
        let folder = parent.join(format!("gpubroker-pmix-{}", rustix::process::geteuid().as_raw()));
        match path::absolute(&folder).and_then(|folder| install_in(&folder)) {
            Ok(library) => return Ok(library),
            Err(cause) => causes.push(format!("{folder:?}: {cause}")),
        }
    }
    Err(causes.join("; "))
}

fn install_in(folder: &Path) -> io::Result<PathBuf> {
    if folder.as_os_str().as_bytes().iter().any(|byte| b": $".contains(byte)) {
        return Err(io::Error::other("LD_PRELOAD takes no path with a space, colon or dollar sign"));
    }
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let found = fs::symlink_metadata(folder)?;
    if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() || found.mode() & 0o022 != 0 {
        return Err(io::Error::other("it is not a directory that only you can write to"));
    }
    let library = folder.join(format!("{:016x}.so", stable_hash(LIBRARY)));
    let is_whole = || fs::read(&library).is_ok_and(|bytes| bytes == LIBRARY);
    if !is_whole() {
        // Ranks on other nodes may share the folder, and have the same pid.
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let draft = folder.join(format!("draft-{}-{now}", process::id()));
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o755).open(&draft)?;
        let placed = file.write_all(LIBRARY).and_then(|()| {
            drop(file);
            // Over NFS, replacing a file breaks the ranks that have loaded it.
            fs::hard_link(&draft, &library).ok();
            if is_whole() { Ok(()) } else { fs::rename(&draft, &library) }
        });
        fs::remove_file(&draft).ok();
        placed?;
    }
    access(&library, Access::EXEC_OK).map_err(|_| io::Error::other("programs cannot run from there"))?;
    Ok(library)
}
