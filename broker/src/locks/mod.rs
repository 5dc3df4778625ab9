//! The locks through which a node's brokers see each other. `ledger/health/` has the rules.
//!
//! They are on files that every user can read, and that no GPU has to wake for.

mod file;
mod record;
mod users;

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
};

use file::LockFile;
use record::{ACROSS_NODES, Kind, Record, SUBJECTS, overlap, subject_of};
use serde::{Deserialize, Serialize};
use users::Users;

use crate::{
    ids::{Moment, Uid},
    inventory::{GpuIndex, Inventory},
    ledger::{Hold, Locks, ProcessTag, Stamp},
};

/// A want that has not been posted again for this long is a frozen broker's.
const WANTS_LAST_SECONDS: u32 = 4;

pub struct LockFiles {
    files: Vec<LockFile>,
    posted: BTreeSet<Record>,
    users: Users,
}

/// One broker's time with a ledger.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Term {
    ledger: u32,
    number: u64,
}

impl LockFiles {
    /// A container with its own network has another sysfs, but NVIDIA's toolkit mounts the host's control file.
    pub fn open(root: &Path) -> io::Result<Self> {
        let files = [File::open(root.join("sys"))?].into_iter().chain(File::open(root.join("dev/nvidiactl")));
        let files = Self::adopt(files.map(OwnedFd::from));
        files.read(0..1).map(|_| files)
    }

    pub fn adopt(descriptors: impl Iterator<Item = OwnedFd>) -> Self {
        Self { files: descriptors.map(LockFile).collect(), posted: BTreeSet::new(), users: Users::new() }
    }

    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.files.iter().map(|file| file.0.as_fd()).collect()
    }

    /// New records go first, so a GPU that stays held never shows as free.
    pub fn post(
        &mut self,
        now: Moment,
        inventory: &Inventory,
        ours: &Locks,
        term: Option<Term>,
    ) -> io::Result<()> {
        let about = |kind, gpu: &GpuIndex, value| Record::new(kind, subject_of(inventory.gpu(*gpu)), value);
        let held = ours.held.iter().flat_map(|(gpu, hold)| {
            [
                about(Kind::Held, gpu, self.users.outside(hold.uid).0.into()),
                about(Kind::HeldSince, gpu, hold.since.0),
                about(Kind::HeldThrough, gpu, hold.broker | if hold.spans_nodes { ACROSS_NODES } else { 0 }),
            ]
        });
        let held = held.chain(ours.kept_by.iter().map(|(gpu, process)| about(Kind::KeptBy, gpu, process.0)));
        let wanted = [(Kind::Wanted, &ours.wanted), (Kind::Awaited, &ours.awaited)].into_iter().flat_map(
            |(kind, posts)| {
                posts.iter().flat_map(move |(gpu, since)| {
                    [about(kind, gpu, since.0), Record::new(Kind::Waiting, second(now), since.0)]
                })
            },
        );
        let term = term.map(|term| Record::new(Kind::Broker, term.ledger, term.number));
        let records = BTreeSet::from_iter(held.chain(wanted).chain(term));
        for file in &self.files {
            records.difference(&self.posted).try_for_each(|&record| file.add(record))?;
            self.posted.difference(&records).try_for_each(|record| file.remove(record.0..record.0 + 1))?;
        }
        self.posted = records;
        Ok(())
    }

    /// After another process has changed the locks. The next post adds every record anew.
    pub fn forget_posts(&mut self) {
        self.posted.clear();
    }

    /// Removes what other processes have posted through these files.
    pub fn remove_inherited(&self) -> io::Result<()> {
        let starts = [Record::ALL.start].into_iter().chain(self.posted.iter().map(|record| record.0 + 1));
        let ends = self.posted.iter().map(|record| record.0).chain([Record::ALL.end]);
        starts
            .zip(ends)
            .try_for_each(|(start, end)| self.files.iter().try_for_each(|file| file.remove(start..end)))
    }

    pub fn theirs(&mut self, now: Moment, inventory: &Inventory) -> io::Result<Locks> {
        let (records, mut locks) = (self.read(Record::ALL)?, Locks::default());
        let of_kind = |kind| records.iter().filter(move |record| record.is(kind));
        let is_recent = |record: &&Record| {
            // It may have been posted since `now`.
            let age = (second(now) + WANTS_LAST_SECONDS).wrapping_sub(record.subject()) % SUBJECTS;
            age <= 2 * WANTS_LAST_SECONDS
        };
        let waiting =
            BTreeSet::from_iter(of_kind(Kind::Waiting).filter(is_recent).map(|record| record.value()));
        for (index, gpu) in inventory.indexed_gpus().filter(|_| !records.is_empty()) {
            let subject = subject_of(gpu);
            let values = |kind| {
                of_kind(kind).filter(|record| overlap(record.subject(), subject)).map(|record| record.value())
            };
            if let Some(uid) = values(Kind::Held).min().map(|uid| Uid(uid as u32)) {
                let since = values(Kind::HeldSince).min().map_or(Stamp::LAST, Stamp);
                let through = values(Kind::HeldThrough).max().unwrap_or(0);
                let (broker, spans_nodes) = (through & !ACROSS_NODES, through & ACROSS_NODES != 0);
                locks.kept_by.extend(values(Kind::KeptBy).map(|tag| (index, ProcessTag(tag))));
                locks.held.insert(index, Hold { since, uid, broker, spans_nodes });
                locks.names.extend((uid != Uid::NONE).then(|| (uid, self.users.name(uid))));
            }
            let oldest =
                |kind| Some((index, Stamp(values(kind).filter(|since| waiting.contains(since)).min()?)));
            locks.wanted.extend(oldest(Kind::Wanted));
            locks.awaited.extend(oldest(Kind::Awaited));
        }
        Ok(locks)
    }

    /// One that follows every term of this ledger that still has locks.
    pub fn next_term(&self, ledger: u64) -> io::Result<Term> {
        let ledger = (ledger ^ ledger >> 32) as u32;
        Ok(Term { ledger, number: self.terms(ledger)?.max().map_or(0, |last| last + 1) })
    }

    pub fn has_predecessor(&self, term: Term) -> bool {
        self.terms(term.ledger).is_ok_and(|mut numbers| numbers.any(|number| number < term.number))
    }

    pub fn has_successor(&self, term: Term) -> bool {
        self.terms(term.ledger).is_ok_and(|mut numbers| numbers.any(|number| number > term.number))
    }

    fn terms(&self, ledger: u32) -> io::Result<impl Iterator<Item = u64>> {
        Ok(self.read(Record::range(Kind::Broker, ledger))?.into_iter().map(Record::value))
    }

    fn read(&self, range: std::ops::Range<i64>) -> io::Result<BTreeSet<Record>> {
        let mut found = BTreeSet::new();
        self.files.iter().try_for_each(|file| file.read(range.clone(), &mut found)).map(|()| found)
    }
}

fn second(now: Moment) -> u32 {
    (now.0.as_secs() % u64::from(SUBJECTS)) as u32
}
