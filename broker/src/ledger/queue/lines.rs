//! One scope's waiters, as the policy is shown them.
//!
//! One user's like requests form a line, of which the policy need see only the front. So a farm of
//! thousands of tasks costs it little more than one does.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::waiter::{Lane, Waiter};
use crate::{
    ids::{LeaseId, Moment, Ticket},
    placement::{Demand, Share},
    policy::{Priority, Profile, Waiting},
};

/// For a few waiters' standings, about this many of the lines' fronts are ranked. The rest count as
/// right behind those.
const RANKED: usize = 256;
/// Of more lines than this, the later ones are not ranked for that, and count as ahead.
const LINES_RANKED: usize = 500;
/// For more waiters than this, it is quicker to rank all.
const SOUGHT: usize = 16;

#[derive(Default)]
pub(super) struct Lines {
    entries: BTreeMap<(LineId, Ticket), Entry>,
    ids: BTreeMap<Kind, LineId>,
    lengths: BTreeMap<LineId, u32>,
    last_id: LineId,
}

/// How much of each line to show.
#[derive(Clone, Copy)]
pub enum Depth<'a> {
    /// As many as could start in this much, and the next.
    Starts(Share),
    /// Enough to say where these stand.
    Standings(&'a [&'a Waiter]),
    /// So many of each.
    Fronts(usize),
    All,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct LineId(u64);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Like(Profile, Priority, Arc<Demand>),
    Ordered,
    Unordered,
    Alone(LeaseId),
}

struct Entry {
    id: LeaseId,
    since: Moment,
    profile: Profile,
    priority: Priority,
    demand: Arc<Demand>,
    earlier_use: f64,
    lane: Lane,
}

impl Lines {
    pub(super) fn insert(&mut self, waiter: &mut Waiter, earlier_use: f64) {
        let kind = kind_of(waiter);
        if let Some((Kind::Like(.., shared), _)) = self.ids.get_key_value(&kind) {
            waiter.demand = Arc::clone(shared);
        }
        self.last_id.0 += 1;
        let line = *self.ids.entry(kind).or_insert(self.last_id);
        *self.lengths.entry(line).or_default() += 1;
        let &mut Waiter { id, ticket, since, priority, lane, .. } = waiter;
        let (profile, demand) = (waiter.profile(), Arc::clone(&waiter.demand));
        self.entries
            .insert((line, ticket), Entry { id, since, profile, priority, demand, earlier_use, lane });
    }

    /// Returns what earlier jobs have used while it waited.
    pub(super) fn remove(&mut self, waiter: &Waiter) -> f64 {
        let kind = kind_of(waiter);
        let Some(&line) = self.ids.get(&kind) else { return 0.0 };
        if *self.lengths.entry(line).and_modify(|length| *length -= 1).or_default() == 0 {
            self.lengths.remove(&line);
            self.ids.remove(&kind);
        }
        self.entries.remove(&(line, waiter.ticket)).map_or(0.0, |entry| entry.earlier_use)
    }

    /// A job with this ticket has ended, which held `size` from `started` until `now`.
    pub(super) fn note_use(&mut self, now: Moment, ticket: Ticket, started: Moment, size: Share) {
        let size = size.as_f64();
        for (_, entry) in self.entries.iter_mut().filter(|((_, own), _)| ticket < *own) {
            entry.earlier_use += size * now.since(started.max(entry.since)).as_secs_f64();
        }
    }

    pub(super) fn ids(&self) -> impl ExactSizeIterator<Item = LeaseId> {
        self.entries.values().map(|entry| entry.id)
    }

    pub(super) fn fronts(&self) -> Vec<(Moment, &Demand)> {
        let (mut fronts, mut entries) =
            (Vec::with_capacity(self.ids.len()), self.entries.range(..).peekable());
        while let Some((&(line, _), first)) = entries.next() {
            fronts.extend((!first.is_held()).then_some((first.since, &*first.demand)));
            if entries.peek().is_some_and(|((other, _), _)| *other == line) {
                entries = self.entries.range((line, Ticket(u64::MAX))..).peekable();
            }
        }
        fronts
    }

    pub(super) fn show(&self, depth: Depth<'_>) -> Vec<Waiting<'_>> {
        let (depth, sought): (_, BTreeSet<_>) = match depth {
            Depth::Standings(sought) if sought.len() <= SOUGHT => (
                depth,
                sought
                    .iter()
                    .filter_map(|waiter| Some((*self.ids.get(&kind_of(waiter))?, waiter.ticket)))
                    .collect(),
            ),
            Depth::Standings(_) => (Depth::All, BTreeSet::new()),
            _ => (depth, BTreeSet::new()),
        };
        let ranked = if sought.is_empty() { self.ids.len() } else { self.ids.len().min(LINES_RANKED) };
        let mut shown: Vec<Waiting<'_>> = Vec::with_capacity(ranked + sought.len());
        let mut entries = self.entries.range(..).peekable();
        for number in 0.. {
            let Some(&(&(line, _), _)) = entries.peek() else { break };
            if number >= ranked {
                let Some(&(line, _)) = sought.range((line, Ticket(0))..).next() else { break };
                entries = self.entries.range((line, Ticket(0))..).peekable();
            }
            let Some((&(line, ticket), first)) = entries.next() else { break };
            shown.push(first.show(ticket, false));
            let is_in_line = |((other, _), _): &(&(LineId, Ticket), &Entry)| *other == line;
            if !entries.peek().is_some_and(is_in_line) {
                continue;
            }
            let (start, length) = (shown.len() - 1, self.lengths[&line]);
            let wanted = match depth {
                // The next gets its GPUs only once this one has.
                Depth::Starts(_) if first.lane.spans_nodes() => 0,
                Depth::Starts(free) => (free.0 / first.demand.size().0.max(1)) as usize,
                Depth::Standings(_) if self.ids.len() == 1 => 0,
                Depth::Standings(_) => RANKED / self.ids.len(),
                Depth::Fronts(count) => count,
                Depth::All => usize::MAX,
            };
            let mut last = ticket;
            for (&(_, ticket), entry) in std::iter::from_fn(|| entries.next_if(is_in_line)).take(wanted) {
                shown.push(entry.show(ticket, true));
                last = ticket;
            }
            let end = (line, Ticket(u64::MAX));
            let mut left = length - (shown.len() - start) as u32;
            for key in sought.range((line, Ticket(last.0 + 1))..end) {
                let from_here = self.entries.range(*key..end).count() as u32;
                shown.last_mut().into_iter().for_each(|ahead| ahead.unlisted = left - from_here);
                shown.push(self.entries[key].show(key.1, true));
                left = from_here - 1;
            }
            shown.last_mut().into_iter().for_each(|last| last.unlisted = left);
            entries = self.entries.range(end..).peekable();
        }
        shown
    }
}

impl Entry {
    fn is_held(&self) -> bool {
        matches!(self.lane, Lane::Held | Lane::Stopped)
    }

    fn show(&self, ticket: Ticket, follows: bool) -> Waiting<'_> {
        let &Self { id, since, profile, priority, ref demand, earlier_use, .. } = self;
        Waiting {
            id,
            ticket,
            since,
            profile,
            priority,
            demand,
            earlier_use,
            is_held: self.is_held(),
            follows,
            unlisted: 0,
        }
    }
}

fn kind_of(waiter: &Waiter) -> Kind {
    match waiter.lane {
        Lane::Open => Kind::Like(waiter.profile(), waiter.priority, Arc::clone(&waiter.demand)),
        Lane::Ordered => Kind::Ordered,
        Lane::Unordered => Kind::Unordered,
        Lane::Held | Lane::Stopped => Kind::Alone(waiter.id),
    }
}
