//! The process that has the brokers started, tells each `launch` where they are, and ends them when the
//! last `launch` and its script have gone.

use std::{
    collections::{HashSet, VecDeque},
    fs::{self, File},
    io::{self, BufReader},
    os::{
        fd::AsFd,
        unix::{
            fs::symlink,
            net::{UnixListener, UnixStream},
        },
    },
    thread,
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{
    agents::Agents,
    directory::Directory,
    messages::{self, Answer, Order},
    process, start,
};
use crate::{cli::launch::error::LaunchError, ids::Process, processes};

const LOOK_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
const SHOW_LIFE_EVERY: Duration = Duration::from_secs(2);
const BROKERS_END_WITHIN: Duration = Duration::from_secs(10);

pub(super) fn run() -> Result<(), LaunchError> {
    process::catch_signals();
    let failed = || LaunchError::io("listen on", "the standard input");
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned().map_err(failed())?);
    let socket =
        listener.local_addr().map_err(failed())?.as_pathname().map(ToOwned::to_owned).unwrap_or_default();
    let Some((mut first, order)) = next_order(&listener) else { return Ok(()) };
    let mut users = Users::default();
    users.add(&order.users);

    let id = format!("{:016x}", fastrand::u64(..));
    let dir = Directory::create(order.shared_dir.as_deref(), &id);
    let mut agents = Agents::default();
    let way_of = |order: &Order| format!("{:?} {:?}", order.launcher, order.shared_dir);
    let first_way = way_of(&order);
    let mut answer: Answer = match &dir {
        Ok(dir) => start::brokers(order, dir, &id, &mut agents),
        Err(error) => Err(error.to_string()),
    };
    let link = socket.with_extension("dir");
    fs::remove_file(&link).ok();
    answer.iter().for_each(|started| drop(symlink(&started.dir, &link)));
    tell(&mut first, &mut answer);

    let mut shown = Instant::now();
    while !process::is_told_to_end() {
        let next = next_order(&listener);
        let running = dir.as_ref().ok().filter(|_| answer.is_ok());
        match next {
            // They were stopped. The caller tries again, and starts new ones.
            _ if running.is_some_and(|dir| !dir.has_brokers() || agents.have_ended()) => break,
            // Its own way may work.
            Some((_, order)) if running.is_none() && way_of(&order) != first_way => break,
            Some((mut stream, order)) => {
                users.add(&order.users);
                tell(&mut stream, &mut answer);
            }
            // A failure is only for those who have waited for it.
            None if running.is_none() || users.have_ended() => break,
            None => {}
        }
        if let Some(dir) = running.filter(|_| shown.elapsed() > SHOW_LIFE_EVERY) {
            dir.show_life().ok();
            shown = Instant::now();
        }
        if answer.is_err() && !has_caller(&listener, &Timespec::default()) {
            break;
        }
    }

    // The next keeper waits for this lock, and so finds the nodes free.
    let _turn = File::create(socket.with_extension("lock")).and_then(|file| file.lock().map(|()| file));
    [&socket, &link].into_iter().for_each(|file| drop(fs::remove_file(file)));
    if let Ok(dir) = dir {
        dir.end_brokers();
        let deadline = Instant::now() + BROKERS_END_WITHIN;
        while dir.has_brokers() && Instant::now() < deadline && !process::is_told_to_end() {
            thread::sleep(Duration::from_millis(20));
        }
        dir.remove();
    }
    agents.finish();
    Ok(())
}

/// Only the first caller that is still there gets the notices.
fn tell(caller: &mut UnixStream, answer: &mut Answer) {
    if messages::send(caller, answer).is_ok() {
        answer.iter_mut().for_each(|started| started.notices.clear());
    }
}

fn has_caller(listener: &UnixListener, within: &Timespec) -> bool {
    poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(within)).is_ok_and(|ready| ready > 0)
}

/// `None` if nobody has called for a moment.
fn next_order(listener: &UnixListener) -> Option<(UnixStream, Order)> {
    while has_caller(listener, &LOOK_EVERY) {
        let (stream, _) = listener.accept().ok()?;
        // A caller may have been stopped.
        stream
            .set_read_timeout(Some(SHOW_LIFE_EVERY))
            .and_then(|()| stream.set_write_timeout(Some(SHOW_LIFE_EVERY)))
            .ok()?;
        if let Some(order) = messages::receive(BufReader::new(&stream)) {
            return Some((stream, order));
        }
    }
    None
}

/// Only the oldest that still runs is looked at, however many thousands there are.
#[derive(Default)]
struct Users {
    in_order: VecDeque<Process>,
    known: HashSet<Process>,
}

impl Users {
    fn add(&mut self, pids: &[u32]) {
        let running = pids.iter().filter_map(|&pid| processes::running(pid));
        self.in_order.extend(running.filter(|&process| self.known.insert(process)));
    }

    fn have_ended(&mut self) -> bool {
        while let Some(oldest) = self.in_order.front().filter(|&&it| processes::running(it.pid) != Some(it)) {
            self.known.remove(oldest);
            self.in_order.pop_front();
        }
        self.in_order.is_empty()
    }
}
