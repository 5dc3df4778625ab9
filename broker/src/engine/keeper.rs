//! The keeper: a process that keeps a broker's locks for as long as its jobs run, once the broker has gone.
//!
//! It shares the broker's open lock files, so there is no gap, and it is sent every change to a seat. When
//! that stream ends, it steps a ledger of its own, which grants nothing. It exits with the last lease, or
//! when the ledger's next broker has posted the same locks.
//!
//! It does the same for a broker that is stopped, as by SIGSTOP. Only one of the two may change the locks,
//! so the broker puts a token aside between its steps. One that finds the token gone posts its locks anew.

use std::{
    collections::BTreeSet,
    io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Write},
    mem::{self, MaybeUninit},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{
            net::{UnixDatagram, UnixStream},
            process::{CommandExt, parent_id},
        },
    },
    process::{Child, Command, Stdio},
    sync::Arc,
    time::Duration,
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::{Deserialize, Serialize};

use super::{
    handle::{Handle, Message},
    step::{Host, step},
    tracker::Tracker,
};
use crate::{
    clock,
    ids::{BrokerTag, Moment},
    inventory::Inventory,
    ledger::{Change, Drivers, Effect, Ledger, Locks, Observer, Search, Setup},
    locks::{LockFiles, Term},
    placement::Node,
    processes::{self, Kernel},
    store::Replica,
};

/// Not the broker's, so that `pkill gpubroker` spares it.
const NAME: &std::ffi::CStr = c"gpu-lock-keeper";
/// One that reads nothing for this long is replaced.
const READS_WITHIN: Duration = Duration::from_secs(2);
const LOOK_FOR_SUCCESSOR_EVERY: Duration = Duration::from_millis(50);
const LOOK_FOR_A_STOP_EVERY: Duration = Duration::from_secs(1);
const PIDFD_BUDGET: usize = 512;

/// The broker's end. Dropping it leaves the locks to the keeper.
pub(super) struct Keeper {
    process: Child,
    stream: UnixStream,
    /// The token is a datagram. It is put into the first, and either process takes it from the second.
    token: (UnixDatagram, UnixDatagram),
    is_token_aside: bool,
}

#[derive(Serialize, Deserialize)]
struct Opening {
    inventory: Inventory,
    tag: BrokerTag,
    term: Term,
}

impl Keeper {
    pub(super) fn start(files: &LockFiles, ledger: &Ledger, tag: BrokerTag, term: Term) -> io::Result<Self> {
        let (mut stream, keepers_end) = UnixStream::pair()?;
        stream.set_write_timeout(Some(READS_WITHIN))?;
        let token = UnixDatagram::pair()?;
        token.1.set_nonblocking(true)?;
        let descriptors = [vec![token.1.as_fd()], files.descriptors()].concat();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        rustix::net::sendmsg(&stream, &[IoSlice::new(b" ")], &mut control, SendFlags::empty())?;

        // This path works after an upgrade has replaced the program's file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(&*NAME.to_string_lossy()).args(["serve", "--keep-locks"]).env_clear().current_dir("/");
        command.stdin(OwnedFd::from(keepers_end)).stdout(Stdio::null()).stderr(Stdio::null());
        let process = command.process_group(0).spawn()?;
        drop(command);

        let opening = serde_json::to_vec(&Opening { inventory: ledger.node().inventory.clone(), tag, term })?;
        let sent =
            stream.write_all(&[opening, vec![b'\n'], Replica::line(ledger, &ledger.all_records())].concat());
        let keeper = Self { process, stream, token, is_token_aside: false };
        match sent {
            Ok(()) => Ok(keeper),
            Err(error) => {
                keeper.end();
                Err(error)
            }
        }
    }

    pub(super) fn tell(&mut self, ledger: &Ledger, changes: &BTreeSet<Change>) -> io::Result<()> {
        self.stream.write_all(&Replica::line(ledger, changes))
    }

    pub(super) fn put_token_aside(&mut self) {
        self.is_token_aside = self.is_token_aside || self.token.0.send(b" ").is_ok();
    }

    /// False if the keeper has taken it, and the locks with it.
    pub(super) fn take_token(&mut self) -> bool {
        !mem::take(&mut self.is_token_aside) || self.token.1.recv(&mut [0]).is_ok()
    }

    pub(super) fn is_running(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    pub(super) fn end(mut self) {
        if self.is_running() {
            self.process.kill().and_then(|()| self.process.wait()).ok();
        }
    }
}

/// The keeper's own life. The broker's stream is its stdin.
pub fn keep_locks() -> io::Result<()> {
    rustix::thread::set_name(NAME)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(io::stdin(), &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
    let by_hand = || io::Error::other("only a broker starts a keeper");
    let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = control.drain().next() else {
        return Err(by_hand());
    };
    let token = UnixDatagram::from(descriptors.next().ok_or_else(by_hand)?);
    let files = LockFiles::adopt(descriptors);

    let mut lines = brokers_lines(token)?;
    let opening: Opening = serde_json::from_slice(&lines.next().unwrap_or_default())?;
    let mut replica = Replica::default();
    // The first line has all the seats. Without it, the locks are another keeper's business.
    if lines.take_while(|line| replica.apply(line)).count() == 0 {
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(outlast_jobs(files, opening, &replica));
    runtime.shutdown_background();
    outcome
}

/// They end when the broker has, or when it is stopped between two steps.
fn brokers_lines(token: UnixDatagram) -> io::Result<impl Iterator<Item = Vec<u8>>> {
    let stream = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    stream.set_read_timeout(Some(LOOK_FOR_A_STOP_EVERY))?;
    let (mut reader, broker, mut has_token) =
        (BufReader::new(stream), processes::running(parent_id()), false);
    Ok(std::iter::from_fn(move || {
        let mut line = Vec::new();
        loop {
            match reader.read_until(b'\n', &mut line) {
                Ok(1..) => return Some(line),
                // With the token it reads once more, since the broker may have made a last step meanwhile.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && !has_token => {
                    has_token =
                        broker.is_some_and(|it| Kernel.is_stopped(it)) && token.recv(&mut [0]).is_ok();
                }
                _ => return None,
            }
        }
    }))
}

async fn outlast_jobs(
    files: LockFiles,
    Opening { inventory, tag, term }: Opening,
    replica: &Replica,
) -> io::Result<()> {
    let recovered = replica.recover(&inventory);
    let drivers = Drivers { has_locks: true, ..Drivers::default() };
    let setup = Setup { drivers, observer: Arc::new(Kernel), ..Setup::new(Node::new(inventory, None), tag) };
    let mut ledger = Ledger::new(clock::now(), setup, recovered);
    let (handle, mut inbox) = Handle::new();
    let mut tracker = Tracker::new(handle, tag, PIDFD_BUDGET);
    let (mut host, mut messages) = (Orphaned { files, term }, Vec::new());
    host.exchange_locks(clock::now(), &ledger, &ledger.locks_to_post(true).unwrap_or_default());
    host.files.remove_inherited()?;

    while ledger.leases().all().any(|lease| lease.holdings().next().is_some())
        && !host.files.has_successor(term)
    {
        let inputs = messages.drain(..).filter_map(|message| match message {
            Message::Input(input) => Some(input),
            _ => None,
        });
        for effect in step(&mut ledger, &mut host, clock::now(), inputs) {
            match effect {
                Effect::Watch(process) => tracker.watch(process),
                Effect::Unwatch(process) => tracker.unwatch(process),
                Effect::Search(search) => tracker.search(vec![search], ledger.leases()),
                _ => {}
            }
        }
        tokio::time::timeout(LOOK_FOR_SUCCESSOR_EVERY, inbox.recv_many(&mut messages, usize::MAX)).await.ok();
    }
    Ok(())
}

/// It leaves the store to the next broker, and has no use for others' locks.
struct Orphaned {
    files: LockFiles,
    term: Term,
}

impl Host for Orphaned {
    fn save(&mut self, _: &Ledger, _: BTreeSet<Change>) -> Result<(), String> {
        Ok(())
    }

    fn is_plainly_over(&self, _: &Search) -> bool {
        false
    }

    fn exchange_locks(&mut self, now: Moment, ledger: &Ledger, ours: &Locks) -> Locks {
        self.files.post(now, &ledger.node().inventory, ours, Some(self.term)).ok();
        Locks::default()
    }
}
