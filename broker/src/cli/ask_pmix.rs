//! `gpubroker ask-pmix`: what the PMIx server knows of the calling rank, for the shim.
//!
//! It prints `done LOCAL_RANK LOCAL_SIZE WORLD_SIZE` or `fail CAUSE`, after `lenient` if the launcher lets ranks
//! leave without `PMIx_Finalize`. The layouts and numbers are those of `pmix_common.h`, and have been the same since PMIx 2.
//!
//! It asks as the rank. A PMIx tool can crash a PRRTE 3.0 DVM of several nodes, keeps `prterun` from exiting,
//! and crashes Open MPI 4.1's `mpirun`.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    fs,
    mem::ManuallyDrop,
    os::unix::process::parent_id,
    path::PathBuf,
    ptr, thread,
    time::Duration,
};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use procfs::process::{MMapPath, Process};

use super::print;
use crate::processes;

/// As long as a launch waits for a missing rank.
const PATIENCE: Duration = Duration::from_secs(120);
const WHOLE_JOB: u32 = u32::MAX - 1;
const UINT16: u16 = 13;
const UINT32: u16 = 14;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("libpmix does not load: {0}")]
    Library(#[from] libloading::Error),
    #[error("PMIx_Init fails with status {0}, so the server may be gone")]
    NoServer(c_int),
    #[error("the server does not know {0:?}")]
    NoValue(&'static CStr),
    #[error("the server has not answered for {} seconds", PATIENCE.as_secs())]
    Silent,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Name {
    namespace: [c_char; 256],
    rank: u32,
}

/// The start of a `pmix_value_t`.
#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    uint16: u16,
    uint32: u32,
    _pointer: *const c_void,
}

type Init = unsafe extern "C" fn(*mut Name, *const c_void, usize) -> c_int;
type Get = unsafe extern "C" fn(*const Name, *const c_char, *const c_void, usize, *mut *mut Value) -> c_int;
type Finalize = unsafe extern "C" fn(*const c_void, usize) -> c_int;

pub(super) fn run() -> ! {
    thread::spawn(|| {
        thread::sleep(PATIENCE);
        conclude(Err(Failure::Silent))
    });
    conclude(ask())
}

fn conclude(outcome: Result<[u32; 3], Failure>) -> ! {
    let line = match &outcome {
        Ok([local_rank, local_size, world_size]) => {
            format!("\ndone {local_rank} {local_size} {world_size}\n")
        }
        Err(failure) => format!("\nfail {failure}\n"),
    };
    print(&line).ok();
    // SAFETY: it only ends the process. Exit handlers could race with the threads that libpmix still has.
    unsafe { libc::_exit(outcome.is_err().into()) }
}

fn ask() -> Result<[u32; 3], Failure> {
    let mut ancestors = processes::lineage(parent_id()).map(|ancestor| ancestor.process.pid);
    let (launcher, file) = ancestors.find_map(|pid| Some((pid, loaded_by(pid)?))).unzip();
    if launcher.is_some_and(is_lenient) {
        print("lenient\n").ok();
    }
    let library = ManuallyDrop::new(load(file)?);
    let mut own = Name { namespace: [0; 256], rank: 0 };
    // SAFETY: the types are the header's, the library stays loaded, and a value is read only as its kind.
    unsafe {
        let init = library.get::<Init>(b"PMIx_Init")?;
        let get = library.get::<Get>(b"PMIx_Get")?;
        let finalize = library.get::<Finalize>(b"PMIx_Finalize")?;
        // Without a server, libpmix would go on to describe a job of one rank.
        match init(&raw mut own, ptr::null(), 0) {
            0 => {}
            status => return Err(Failure::NoServer(status)),
        }
        let number = |rank, key: &'static CStr| {
            let mut value = ptr::null_mut();
            let status = get(&Name { rank, ..own }, key.as_ptr(), ptr::null(), 0, &raw mut value);
            match value.as_ref().filter(|_| status == 0) {
                Some(Value { kind: UINT16, data }) => Ok(data.uint16.into()),
                Some(Value { kind: UINT32, data }) => Ok(data.uint32),
                _ => Err(Failure::NoValue(key)),
            }
        };
        let local_rank = number(own.rank, c"pmix.lrank");
        let (local_size, world_size) =
            (number(WHOLE_JOB, c"pmix.local.size"), number(WHOLE_JOB, c"pmix.job.size"));
        // The server ends a job whose client leaves without this.
        finalize(ptr::null(), 0);
        Ok([local_rank?, local_size?, world_size?])
    }
}

/// The launcher's own copy, which is often on no search path. In a container, the loader's will do.
fn load(launchers: Option<PathBuf>) -> Result<Library, libloading::Error> {
    // SAFETY: it is made to be loaded at run time, and this process does nothing else. Its plugins need
    // its symbols to be global.
    let open = |file: PathBuf| unsafe { Library::open(Some(file), RTLD_LAZY | RTLD_GLOBAL) };
    launchers.and_then(|file| open(file).ok()).map_or_else(|| open("libpmix.so.2".into()), Ok)
}

/// PRRTE tells no client of this setting, and keeps its own variables from the ranks.
fn is_lenient(pid: u32) -> bool {
    let mentions = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains("allowed_exit_without_sync");
    ["cmdline", "environ"].iter().any(|file| fs::read(format!("/proc/{pid}/{file}")).is_ok_and(mentions))
}

fn loaded_by(pid: u32) -> Option<PathBuf> {
    let maps = Process::new(pid.try_into().ok()?).ok()?.maps().ok()?;
    maps.into_iter().find_map(|map| match map.pathname {
        MMapPath::Path(file) if file.file_name()?.as_encoded_bytes().starts_with(b"libpmix.so") => Some(file),
        _ => None,
    })
}
