//! The broker's lock files and their keeper. An idle broker has neither.

use std::{
    collections::BTreeSet,
    io, mem,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use super::keeper::Keeper;
use crate::{
    ids::{BrokerTag, Moment},
    ledger::{Change, Ledger, Locks},
    locks::{LockFiles, Term},
};

/// A keeper that takes longer to leave shows as another broker until it does.
const PREDECESSOR_LEAVES_WITHIN: Duration = Duration::from_secs(2);

pub(super) struct Locker {
    /// Stands for `/`.
    root: PathBuf,
    /// The same for each broker that carries on this ledger, and for no other.
    ledger_id: u64,
    tag: BrokerTag,
    open: Option<Open>,
    is_failing: bool,
}

struct Open {
    files: LockFiles,
    term: Term,
    keeper: Option<Keeper>,
    /// Whether the term is posted, which sends the last broker's keeper away.
    has_taken_over: bool,
    /// Whether a keeper that has been replaced may have changed the locks.
    must_post_anew: bool,
}

impl Locker {
    pub(super) fn new(root: PathBuf, ledger_id: u64, tag: BrokerTag) -> Self {
        Self { root, ledger_id, tag, open: None, is_failing: false }
    }

    /// Where the kernel has no such locks, jobs must still run.
    pub(super) fn exchange(&mut self, now: Moment, ledger: &Ledger, ours: &Locks) -> Locks {
        let mut theirs = Locks::default();
        let outcome = self.try_exchange(now, ledger, ours, &mut theirs);
        if let (Err(error), false) = (&outcome, mem::replace(&mut self.is_failing, outcome.is_err())) {
            tracing::error!(%error, "cannot keep this broker's GPUs locked against other brokers");
        }
        theirs
    }

    /// To be called before the changes are answered for.
    pub(super) fn tell_keeper(&mut self, ledger: &Ledger, changes: &BTreeSet<Change>) {
        if self.keeper().is_some_and(|keeper| keeper.tell(ledger, changes).is_err()) {
            self.replace_keeper(ledger);
        }
    }

    /// If that fails, the next exchange tries again.
    pub(super) fn replace_keeper(&mut self, ledger: &Ledger) {
        let Some(open) = &mut self.open else { return };
        let next = Keeper::start(&open.files, ledger, self.tag, open.term).ok();
        mem::replace(&mut open.keeper, next).into_iter().for_each(Keeper::end);
        open.must_post_anew = true;
    }

    /// The keeper leaves the locks alone from here until [`Self::end_step`].
    pub(super) fn begin_step(&mut self, ledger: &Ledger) {
        if self.keeper().is_some_and(|keeper| !keeper.take_token()) {
            self.replace_keeper(ledger);
        }
    }

    pub(super) fn end_step(&mut self) {
        self.keeper().into_iter().for_each(Keeper::put_token_aside);
    }

    fn keeper(&mut self) -> Option<&mut Keeper> {
        self.open.as_mut()?.keeper.as_mut()
    }

    pub(super) fn close(&mut self) {
        self.open.take().and_then(|open| open.keeper).into_iter().for_each(Keeper::end);
    }

    fn try_exchange(
        &mut self,
        now: Moment,
        ledger: &Ledger,
        ours: &Locks,
        theirs: &mut Locks,
    ) -> io::Result<()> {
        let inventory = &ledger.node().inventory;
        let open = match &mut self.open {
            Some(open) => open,
            closed => {
                let files = LockFiles::open(&self.root)?;
                closed.insert(Open {
                    term: files.next_term(self.ledger_id)?,
                    files,
                    keeper: None,
                    has_taken_over: false,
                    must_post_anew: false,
                })
            }
        };
        if open.must_post_anew {
            open.files.forget_posts();
        }
        open.files.post(now, inventory, ours, open.has_taken_over.then_some(open.term))?;
        if mem::take(&mut open.must_post_anew) {
            open.files.remove_inherited()?;
        }
        let kept = open.keep(ledger, self.tag);
        if kept.is_ok() && !mem::replace(&mut open.has_taken_over, true) {
            open.files.post(now, inventory, ours, Some(open.term))?;
            let deadline = Instant::now() + PREDECESSOR_LEAVES_WITHIN;
            while open.files.has_predecessor(open.term) && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(2));
            }
        }
        *theirs = open.files.theirs(now, inventory)?;
        kept
    }
}

impl Open {
    fn keep(&mut self, ledger: &Ledger, tag: BrokerTag) -> io::Result<()> {
        self.keeper.take_if(|keeper| !keeper.is_running());
        if self.keeper.is_none() {
            self.keeper = Some(Keeper::start(&self.files, ledger, tag, self.term)?);
        }
        Ok(())
    }
}
