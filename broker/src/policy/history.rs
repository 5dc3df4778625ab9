//! What ended jobs say about how long others will run. Times are in seconds.

use std::{
    collections::VecDeque,
    hash::{Hash, Hasher},
    time::Duration,
};

use fnv::{FnvHashMap, FnvHasher};

use crate::{ids::Uid, placement::Share};

/// How many ended jobs are remembered, and how many of them make a prediction.
pub const REMEMBERED: usize = 1000;
const SAMPLE: usize = 5;
/// How many of them may have one user and limit, so that a farm of tiny tasks does not erase all others.
const REMEMBERED_ALIKE: usize = 100;

/// What is known of a job before it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Profile {
    pub uid: Uid,
    pub limit: Option<Duration>,
    /// Hashes of its user, limit, label and size, and of only the first two.
    kinds: [u64; 2],
    /// Of the first three.
    pub(super) batch: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Prediction {
    pub typical: f64,
    pub worst: f64,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    ended: VecDeque<(Profile, f64)>,
    kinds: FnvHashMap<u64, (VecDeque<f64>, Prediction)>,
    longest: Option<f64>,
}

impl Profile {
    /// `label` is its name, or else its program's.
    pub fn new(uid: Uid, limit: Option<Duration>, label: &str, size: Share) -> Self {
        let mut hasher = FnvHasher::default();
        (uid, limit).hash(&mut hasher);
        let broad = hasher.finish();
        label.hash(&mut hasher);
        let batch = hasher.finish();
        // The history file has sizes as floating-point numbers.
        ((size.as_f64() * 1000.0).round() as u64).hash(&mut hasher);
        Self { uid, limit, kinds: [hasher.finish(), broad], batch }
    }
}

impl History {
    pub fn record(&mut self, profile: Profile, run: Duration) {
        let run = run.as_secs_f64();
        self.ended.push_back((profile, run));
        self.longest = Some(self.longest.map_or(run, |longest| longest.max(run)));
        profile.kinds.into_iter().for_each(|kind| self.change(kind, |runs| runs.push_back(run)));
        let broad = profile.kinds[1];
        let forgotten = match self.kinds[&broad].0.len() > REMEMBERED_ALIKE {
            true => self.ended.iter().position(|(other, _)| other.kinds[1] == broad),
            false => (self.ended.len() > REMEMBERED).then_some(0),
        };
        if let Some((oldest, run)) = forgotten.and_then(|at| self.ended.remove(at)) {
            oldest.kinds.into_iter().for_each(|kind| self.change(kind, |runs| _ = runs.pop_front()));
            if self.longest == Some(run) {
                self.longest = self.ended.iter().map(|(_, run)| *run).reduce(f64::max);
            }
        }
    }

    /// `None` until a job has ended.
    pub(super) fn longest(&self) -> Option<f64> {
        self.longest
    }

    pub(super) fn last_user(&self) -> Option<Uid> {
        self.ended.back().map(|(profile, _)| profile.uid)
    }

    /// A job of which nothing is known is tried early, and not trusted to be short.
    pub(super) fn predict(&self, profile: &Profile) -> Prediction {
        match (self.seen(profile), profile.limit.map(|limit| limit.as_secs_f64())) {
            (Some(seen), None) => seen,
            (seen, Some(limit)) => {
                Prediction { typical: seen.map_or(limit, |seen| seen.typical.min(limit)), worst: limit }
            }
            (None, None) => Prediction { typical: 0.0, worst: self.longest.unwrap_or(0.0) },
        }
    }

    /// Whether it has lasted as long as every job that is remembered.
    pub(super) fn is_overlong(&self, age: f64) -> bool {
        self.longest.is_none_or(|longest| age >= longest)
    }

    /// How much longer a running job may take. Infinite for one that may never end.
    pub(super) fn remaining(&self, profile: &Profile, age: f64) -> f64 {
        match profile.limit {
            Some(limit) => (limit.as_secs_f64() - age).max(0.0),
            None if self.is_overlong(age) => f64::INFINITY,
            None => (self.predict(profile).worst - age).max(age / 2.0),
        }
    }

    fn seen(&self, profile: &Profile) -> Option<Prediction> {
        profile.kinds.iter().find_map(|kind| self.kinds.get(kind)).map(|(_, seen)| *seen)
    }

    fn change(&mut self, kind: u64, change: impl FnOnce(&mut VecDeque<f64>)) {
        let mut runs = self.kinds.remove(&kind).map(|(runs, _)| runs).unwrap_or_default();
        change(&mut runs);
        let mut last = Vec::from_iter(runs.iter().rev().take(SAMPLE).copied());
        last.sort_by(f64::total_cmp);
        if let Some(&worst) = last.last() {
            self.kinds.insert(kind, (runs, Prediction { typical: last[(last.len() - 1) / 2], worst }));
        }
    }
}
