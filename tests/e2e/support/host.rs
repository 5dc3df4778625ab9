//! One test's node: a scratch directory, a clean environment and a private broker.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs::{self, File},
    os::unix::{fs::PermissionsExt, net::UnixStream},
    path::{Path, PathBuf},
    process::Command,
};

use gpubroker_client::{Client, Location, Origin, stable_hash};
use gpubroker_proto::v1;
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Job, Outcome, Seat, is_running, kill, packaged, repository, wait_for};

pub struct Host {
    dir: TempDir,
    environment: BTreeMap<String, OsString>,
}

/// Processes that run `hold TAG` wait until this is dropped.
pub struct Gate(File);

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.unlock().unwrap();
    }
}

impl Host {
    /// A built-in node or a topology file. Its broker starts on demand.
    pub fn simulating(node: &str) -> Self {
        let mut host = Self::bare();
        host.set("GPUBROKER_SIMULATE", node);
        host
    }

    /// With no node chosen.
    pub fn bare() -> Self {
        // Socket paths are short, so TMPDIR will not do.
        let dir = tempfile::Builder::new().prefix("gpubroker-test-").tempdir_in("/tmp").unwrap();
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
        for folder in ["gates", "seats"] {
            fs::create_dir(dir.path().join(folder)).unwrap();
        }
        let built = Path::new(env!("CARGO_BIN_EXE_gpubroker")).parent().unwrap();
        let binaries = packaged("bin").unwrap_or(built.into());
        let path = [binaries, repository().join("tests/support/bin")].into_iter();
        let mut host = Self { dir, environment: BTreeMap::new() };
        host.set(
            "PATH",
            env::join_paths(path.chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap(),
        );
        host.set("HOME", host.path(""));
        host.set("TEST_DIR", host.path(""));
        host.set("GPUBROKER_PRIVATE_DIR", host.path("private"));
        host.set("GPUBROKER_TEST_TOOLS", env::var_os("GPUBROKER_TEST_TOOLS").unwrap_or_default());
        // Launchers keep to loopback and shared memory, and to directories of their own.
        host.set("TMPDIR", host.path(""));
        // An Open MPI 4 that ends removes this folder if it is empty, which fails one that is just starting.
        let (system, uid) = (rustix::system::uname(), rustix::process::getuid().as_raw());
        for name in system.nodename().to_string_lossy().split('.').take(1).chain(["node1", "node2"]) {
            fs::create_dir_all(host.path(&format!("ompi.{name}.{uid}/kept"))).unwrap();
        }
        for (name, value) in [
            ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
            ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
            ("OMPI_MCA_oob_tcp_if_include", "lo"),
            ("OMPI_MCA_btl", "^tcp,ofi,openib,uct"),
            ("OMPI_MCA_pml", "ob1"),
            ("OMPI_MCA_mpi_yield_when_idle", "1"),
            ("HYDRA_IFACE", "lo"),
            // Looking for displays and OpenCL devices is half of what an MPI process costs.
            ("HWLOC_PLUGINS_PATH", "/nonexistent"),
            ("UCX_TLS", "self,sm"),
        ] {
            host.set(name, value);
        }
        host
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.environment.insert(name.to_owned(), value.into());
    }

    /// Lets any user run the binaries, and write here.
    pub fn share_with_all_users(&mut self) {
        // The checkout may be somewhere that they cannot reach.
        self.run("mkdir bin; cp $(command -v gpubroker gpubroker-shim hold occupy mpirun.mpich) bin; chmod 1777 . seats gates").ok();
        self.set("PATH", format!("{}:/usr/bin:/bin", self.path("bin").display()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes an executable file, such as a script.
    pub fn write(&self, name: &str, text: &str) {
        // Another test's fork could inherit a descriptor that we wrote through, and so make the file busy.
        fs::write(self.path("draft"), text).unwrap();
        self.run(&format!("install -D -m 755 draft '{name}'")).ok();
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.environment).current_dir(self.dir.path());
        command
    }

    /// Starts a line of bash.
    pub fn start(&self, line: &str) -> Job {
        Job::start(line, self.command("bash").args(["--norc", "-c", line]))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Outcome {
        self.start(line).finish()
    }

    /// Starts a broker in the foreground, and waits until it serves.
    #[track_caller]
    pub fn serve(&self, options: &str) -> Job {
        let broker = self.start(&format!("gpubroker serve {options}"));
        broker.says("serving");
        broker
    }

    pub fn gate(&self, tag: &str) -> Gate {
        let file = File::create(self.path("gates").join(tag)).unwrap();
        file.lock().unwrap();
        Gate(file)
    }

    /// The processes that have run `hold TAG` so far, in rank order.
    pub fn seats_so_far(&self, tag: &str) -> Vec<Seat> {
        let records = fs::read_dir(self.path("seats").join(tag)).into_iter().flatten();
        let mut seats: Vec<Seat> = records
            .map(|entry| Seat::parse(&String::from_utf8_lossy(&fs::read(entry.unwrap().path()).unwrap())))
            .collect();
        seats.sort_by_key(Seat::order);
        seats
    }

    /// Waits until `count` processes have run `hold TAG`.
    #[track_caller]
    pub fn seats(&self, tag: &str, count: usize) -> Vec<Seat> {
        let seats = wait_for(&format!("{count} seats tagged {tag}"), || {
            Some(self.seats_so_far(tag)).filter(|seats| seats.len() >= count)
        });
        assert_eq!(seats.len(), count);
        seats
    }

    #[track_caller]
    pub fn seat(&self, tag: &str) -> Seat {
        self.seats(tag, 1).remove(0)
    }

    /// Runs `PREFIX hold TAG` to its end, and returns what its processes were given.
    #[track_caller]
    pub fn granted(&self, prefix: &str) -> Vec<Seat> {
        let tag = format!("granted-{}", fastrand::u64(..));
        self.run(&format!("{prefix} hold {tag}")).ok();
        self.seats_so_far(&tag)
    }

    /// Starts `PREFIX hold TAG`, which keeps its GPUs until the gate is dropped.
    pub fn holding(&self, prefix: &str, tag: &str) -> (Gate, Job) {
        (self.gate(tag), self.start(&format!("{prefix} hold {tag}")))
    }

    /// What `occupy` noted.
    pub fn overlaps(&self) -> String {
        fs::read_to_string(self.path("overlaps")).unwrap_or_default()
    }

    #[track_caller]
    pub fn status(&self) -> v1::Status {
        gpubroker_broker::view::json::from_line(self.run("gpubroker status --json").ok().as_bytes()).unwrap()
    }

    #[track_caller]
    pub fn status_when(&self, what: &str, is_reached: impl Fn(&v1::Status) -> bool) -> v1::Status {
        wait_for(what, || Some(self.status()).filter(&is_reached))
    }

    /// Waits until exactly `count` requests are in a queue.
    #[track_caller]
    pub fn queued(&self, count: usize) -> v1::Status {
        self.status_when(&format!("{count} waiters"), |status| {
            status.waiters.iter().filter(|waiter| waiter.position > 0).count() == count
        })
    }

    /// Waits until nothing is held and nobody waits.
    #[track_caller]
    pub fn becomes_idle(&self) {
        let status =
            self.status_when("an idle node", |status| status.leases.is_empty() && status.waiter_count == 0);
        assert!(status.gpus.iter().all(|gpu| gpu.leased_share == 0.0), "{status:#?}");
    }

    /// Sends SIGKILL to the broker, and waits until it is gone.
    #[track_caller]
    pub fn kill_broker(&self) {
        let pid = broker_at(&self.socket()).expect("a running broker");
        kill(pid, Signal::KILL);
        wait_for("the broker's end", || (!is_running(pid)).then_some(()));
    }

    pub fn socket(&self) -> PathBuf {
        let simulated = |node: &OsString| {
            let node =
                fs::canonicalize(self.dir.path().join(node)).map_or(node.clone(), PathBuf::into_os_string);
            format!("sim-{:016x}.sock", stable_hash(node.as_encoded_bytes()))
        };
        let private = self.environment.get("GPUBROKER_SIMULATE").map_or("broker.sock".to_owned(), simulated);
        self.environment.get("GPUBROKER_SOCKET").map_or(self.path("private").join(private), PathBuf::from)
    }

    pub fn state_dir(&self) -> PathBuf {
        self.socket().with_extension("sock.state")
    }

    /// A client in this process, for a broker that it first makes sure is running.
    pub fn client(&self) -> Client {
        self.status();
        Client::at(Location {
            socket: self.socket(),
            origin: Origin::Named,
            simulate: None,
            sysfs_root: None,
        })
        .unwrap()
    }
}

impl Drop for Host {
    /// Ends the brokers that this test's clients started.
    fn drop(&mut self) {
        let paths_in =
            |dir: &PathBuf| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let top = Vec::from_iter(paths_in(&self.path("")));
        let is_private = |dir: &&PathBuf| dir.file_name().unwrap().as_encoded_bytes().starts_with(b"private");
        for path in top.iter().filter(is_private).flat_map(paths_in).chain(top.clone()) {
            if let Some(pid) = broker_at(&path).filter(|&pid| pid != std::process::id() && is_running(pid)) {
                rustix::process::Pid::from_raw(pid as i32)
                    .map(|pid| rustix::process::kill_process(pid, Signal::KILL));
            }
            if std::thread::panicking() && path.extension().is_some_and(|extension| extension == "log") {
                eprintln!("--- {}\n{}", path.display(), fs::read_to_string(&path).unwrap_or_default());
            }
        }
    }
}

fn broker_at(socket: &Path) -> Option<u32> {
    let stream = UnixStream::connect(socket).ok()?;
    Some(rustix::net::sockopt::socket_peercred(stream).ok()?.pid.as_raw_nonzero().get() as u32)
}
