//! What `scripts/bench` has prepared, and the one environment in which every peer runs.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tempfile::TempDir;

use crate::Result;

const SYSTEM_PATH: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];
const LOG: &str = "stderr.log";

pub struct Bench {
    binaries: PathBuf,
    /// Holds the peers' virtual environments, and in `bin` those of `programs/`.
    pub tools: PathBuf,
    /// The working directory, under `/dev/shm`.
    pub dir: PathBuf,
    /// Multiplies every count, for a quick try.
    pub scale: f64,
}

impl Bench {
    pub fn from_environment() -> Result<Self> {
        let path = |name: &str| {
            env::var_os(name).map(PathBuf::from).ok_or(format!("{name} is not set; run scripts/bench"))
        };
        let scale = env::var("GPUBROKER_BENCH_SCALE").map_or(Some(1.0), |scale| scale.parse().ok());
        let bench = Self {
            dir: path("GPUBROKER_BENCH_DIR")?,
            binaries: path("GPUBROKER_BENCH_BINARIES")?,
            tools: path("GPUBROKER_BENCH_TOOLS")?,
            scale: scale
                .filter(|&scale: &f64| scale > 0.0 && scale.is_finite())
                .ok_or("GPUBROKER_BENCH_SCALE must be a number above 0, such as 0.05")?,
        };
        // Otherwise `find` would go on to an installed one.
        for binary in ["gpubroker", "gpubroker-shim"].map(|name| bench.binaries.join(name)) {
            binary.metadata().map_err(|error| format!("{}: {error}", binary.display()))?;
        }
        env::set_current_dir(&bench.dir)?;
        Ok(bench)
    }

    pub fn scaled(&self, count: usize) -> usize {
        (count as f64 * self.scale).ceil() as usize
    }

    pub fn fresh_dir(&self) -> Result<TempDir> {
        Ok(tempfile::tempdir_in(&self.dir)?)
    }

    /// A folder of the unpacked packages, which may be missing.
    pub fn beside_binaries(&self, folder: &str) -> PathBuf {
        self.binaries.with_file_name(folder)
    }

    /// A `PATH` for commands that look for our programs themselves.
    pub fn full_path(&self) -> Result<OsString> {
        Ok(env::join_paths(self.folders())?)
    }

    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        [self.binaries.clone(), self.tools.join("bin")].into_iter().chain(SYSTEM_PATH.map(PathBuf::from))
    }

    /// Where a program is installed.
    pub fn find(&self, program: impl AsRef<Path>) -> Result<PathBuf> {
        let missing = || format!("cannot find {}", program.as_ref().display()).into();
        self.folders().map(|folder| folder.join(&program)).find(|path| path.is_file()).ok_or_else(missing)
    }

    /// The program is named by its full path, so that no search is timed.
    pub fn command(&self, program: impl AsRef<Path>) -> Result<Command> {
        let mut command = Command::new(self.find(program)?);
        command
            .env_clear()
            .env("PATH", SYSTEM_PATH.join(":"))
            .env("HOME", &self.dir)
            .env("TMPDIR", &self.dir);
        let log = File::options().append(true).create(true).open(LOG)?;
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        Ok(command)
    }

    /// The last lines that the commands wrote to stderr since the last call.
    pub fn take_complaints(&self) -> String {
        let log = fs::read(LOG).unwrap_or_default();
        fs::remove_file(LOG).ok();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(10)..].join("\n")
    }
}
