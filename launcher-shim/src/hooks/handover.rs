//! Telling another process about its seat, through stdout.
//!
//! The C library and the Flux plugin read records that end in a zero byte: `set NAME=VALUE`,
//! `unset NAME`, `mark NUMBER` and `cpus LIST`, and last of all `done` or `fail CODE MESSAGE`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::unix::ffi::OsStrExt,
    thread,
};

use gpubroker_client::{Lease, Location, environment_edits, mark_of};

use super::HookError;

pub(super) fn send_seat(lease: &Lease, location: &Location) {
    let grant = lease.grant();
    for (name, value) in environment_edits(grant, Some(location)) {
        match value {
            Some(value) => send([b"set ", name.as_bytes(), b"=", value.as_bytes()].concat()),
            None => send(format!("unset {name}")),
        }
    }
    if let Some(mark) = mark_of(grant) {
        send(format!("mark {mark}"));
    }
    if !grant.bind_cpus.is_empty() {
        send(format!("cpus {}", grant.bind_cpus.iter().map(u32::to_string).collect::<Vec<_>>().join(",")));
    }
}

/// The reader may never see the exit code, since its host can reap children itself.
pub(super) fn conclude(outcome: Result<(), HookError>) -> u8 {
    let Err(error) = outcome else {
        send("done");
        return 0;
    };
    send(format!("fail {} {error}", error.exit_code()));
    error.exit_code()
}

pub(super) fn send(record: impl AsRef<[u8]>) {
    write(&[record.as_ref(), b"\0"].concat());
}

/// If this fails, the reader is gone.
pub(super) fn write(bytes: &[u8]) {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).ok();
}

/// Passes each line that `work` writes to stderr on to `relay`, for launchers that discard stderr.
pub(super) fn relaying_stderr<T>(relay: fn(&[u8]), work: impl FnOnce() -> T) -> T {
    let (Ok((reader, writer)), Ok(null)) = (io::pipe(), File::create("/dev/null")) else { return work() };
    rustix::stdio::dup2_stderr(writer).ok();
    let lines = BufReader::new(reader).split(b'\n').map_while(Result::ok);
    let relaying = thread::Builder::new().spawn(move || lines.for_each(|line| relay(&line)));
    let outcome = work();
    if rustix::stdio::dup2_stderr(null).is_ok() {
        relaying.map(thread::JoinHandle::join).ok();
    }
    outcome
}
