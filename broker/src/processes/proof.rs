//! Telling a descendant that changed its uid from another user's process with a copied mark.
//!
//! Anyone can read a mark from `/proc/PID/limits`. The proof is a random number that is only in the
//! seat's environment.

use std::{
    collections::BTreeMap,
    io,
    sync::{Mutex, PoisonError, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use super::marks::{environment_of, find_variable};
use crate::environment;

/// Another user must not hold up a hand-over with a process that is stuck in the kernel.
const PATIENCE: Duration = Duration::from_secs(2);

/// The reads that have not come back, so that no process costs a second thread.
static STUCK: Mutex<BTreeMap<u32, JoinHandle<()>>> = Mutex::new(BTreeMap::new());

pub fn proof_of(pid: u32) -> io::Result<Option<u64>> {
    let stuck = || STUCK.lock().unwrap_or_else(PoisonError::into_inner);
    stuck().retain(|_, reader| !reader.is_finished());
    if stuck().contains_key(&pid) {
        return Ok(None);
    }
    let (answer, answered) = mpsc::channel();
    let reader = thread::Builder::new().spawn(move || _ = answer.send(environment_of(pid)))?;
    let Ok(bytes) = answered.recv_timeout(PATIENCE) else {
        stuck().insert(pid, reader);
        return Ok(None);
    };
    Ok(bytes?.and_then(|bytes| find_variable(&bytes, environment::PROOF)?.parse().ok()))
}
