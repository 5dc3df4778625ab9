//! Collecting a launch's local ranks, so that it is granted or refused as a whole.

use std::{collections::BTreeMap, mem, time::Duration};

use super::{
    LaunchKey, Ledger, Membership, Moment, Refusal, Reply, Request, RequestKey, WaiterSummary,
    admission::Stage, timers::Timer,
};
use crate::text;

const SAY_MISSING_AFTER: Duration = Duration::from_secs(5);
const GIVE_UP_AFTER: Duration = Duration::from_secs(120);
/// For a launch of which only some ranks may ask.
const GO_WITHOUT_AFTER: Duration = Duration::from_secs(4);
/// The ranks that did not ask keep their GPUs, so two such launches may each block the other.
const PART_WAITS_AT_MOST: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RoundId(u64);

/// One pass of a launch's ranks through the shim. A script may make several.
struct Round {
    size: u32,
    /// By rank number. A rank that is no longer waiting leaves `None`.
    ranks: BTreeMap<u32, Option<Request>>,
    since: Moment,
    last_arrival: Moment,
    has_spoken: bool,
    /// A failed round stays for a while, to fail its late ranks at once.
    failure: Option<Refusal>,
}

#[derive(Default)]
pub(super) struct Rounds {
    launches: BTreeMap<LaunchKey, BTreeMap<RoundId, Round>>,
    next_id: RoundId,
}

impl Round {
    fn members(&self) -> impl Iterator<Item = &Request> {
        self.ranks.values().flatten()
    }

    fn take_members(&mut self) -> Vec<Request> {
        self.ranks.values_mut().filter_map(Option::take).collect()
    }

    /// `--timeout` shortens the patience, but never below the time that starting ranks may take.
    fn patience(&self) -> Duration {
        let timeout = self.members().filter_map(|member| member.timeout).min();
        timeout.map_or(GIVE_UP_AFTER, |timeout| timeout.clamp(SAY_MISSING_AFTER, GIVE_UP_AFTER))
    }

    fn describe_missing(&self) -> String {
        let (arrived, size) = (self.ranks.len(), self.size);
        // With --ranks, the numbers that will come are not known.
        let numbers_are_known = self.ranks.keys().all(|&rank| rank < size);
        let missing = match numbers_are_known {
            true => format!(
                " (missing: {})",
                text::ranges((0..size).filter(|rank| !self.ranks.contains_key(rank)))
            ),
            false => String::new(),
        };
        format!(
            "only {arrived} of this launch's {size} local ranks reached gpubroker-shim{missing}; put it before \
             every rank's command (with --gpus 0 where no GPU is needed), or pass --ranks {arrived}"
        )
    }
}

impl Rounds {
    fn get_mut(&mut self, launch: &LaunchKey, id: RoundId) -> Option<&mut Round> {
        self.launches.get_mut(launch)?.get_mut(&id)
    }

    pub(super) fn member_mut(
        &mut self,
        launch: &LaunchKey,
        id: RoundId,
        key: &RequestKey,
    ) -> Option<&mut Request> {
        self.get_mut(launch, id)?.ranks.values_mut().flatten().find(|member| member.key == *key)
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.launches.is_empty()
    }
}

impl Ledger {
    /// A rank's request was invalid, so its launch cannot be completed.
    pub fn rank_was_refused(&mut self, now: Moment, membership: &Membership, message: String) {
        if membership.size > 1 {
            let (id, _) = self.join_round(now, membership);
            self.fail_round(now, membership, id, Refusal::FellowRefused(message));
        } else {
            self.report_failed_part(now, Some(membership), &Refusal::FellowRefused(message));
        }
    }

    /// Queues this request's round as it is, if no rank has joined it for a while and none is to see
    /// the others' GPUs. Returns whether it did, or `None` if it is too early to tell.
    pub fn go_without_missing_ranks(&mut self, now: Moment, key: &RequestKey) -> Option<bool> {
        let Some(Stage::Gathering(launch, id)) = self.requests.stages.get(key).cloned() else {
            return Some(false);
        };
        let round = self.rounds.get_mut(&launch, id)?;
        if round.members().any(|member| member.sees_fellows) {
            return Some(false);
        }
        if now < round.last_arrival + GO_WITHOUT_AFTER {
            return None;
        }
        let mut members = round.take_members();
        for member in &mut members {
            member.timeout.get_or_insert(PART_WAITS_AT_MOST);
        }
        self.close_round(&launch, id);
        self.enqueue(now, members);
        Some(true)
    }

    pub(super) fn gather(&mut self, now: Moment, mut membership: Membership, mut request: Request) {
        let (id, rank) = self.join_round(now, &membership);
        let launch = &membership.launch;
        let Some(round) = self.rounds.get_mut(launch, id) else { return };
        self.requests.stages.insert(request.key.clone(), Stage::Gathering(launch.clone(), id));
        request.membership = Some(Membership { rank: Some(rank), ..membership.clone() });
        round.ranks.insert(rank, Some(request));

        let disagreement = (round.size != membership.size).then(|| {
            Refusal::RanksDisagree(format!("their number ({} and {})", round.size, membership.size))
        });
        if let Some(failure) = round.failure.clone().or(disagreement) {
            membership.size = round.size;
            self.fail_round(now, &membership, id, failure);
        } else if round.ranks.len() >= round.size as usize {
            let members = round.take_members();
            self.close_round(launch, id);
            self.enqueue(now, members);
        } else if round.ranks.len() == 1 {
            self.timers.set(Timer::Round(launch.clone(), id), now + SAY_MISSING_AFTER);
        }
    }

    /// Notes the rank's arrival in the oldest round that lacks it, which may be a new one.
    fn join_round(&mut self, now: Moment, membership: &Membership) -> (RoundId, u32) {
        let launch = &membership.launch;
        let lacks_rank = |round: &Round| membership.rank.is_none_or(|rank| !round.ranks.contains_key(&rank));
        let rounds = self.rounds.launches.get(launch).into_iter().flatten();
        let id = match rounds.clone().find(|(_, round)| lacks_rank(round)) {
            Some((&id, _)) => id,
            None => {
                // The launch has moved on, so an old failure must not catch the new round's ranks.
                let failed: Vec<RoundId> =
                    rounds.filter(|(_, round)| round.failure.is_some()).map(|(id, _)| *id).collect();
                failed.into_iter().for_each(|id| self.close_round(launch, id));
                self.rounds.next_id.0 += 1;
                self.rounds.next_id
            }
        };
        let round =
            self.rounds.launches.entry(launch.clone()).or_default().entry(id).or_insert_with(|| Round {
                size: membership.size,
                ranks: BTreeMap::new(),
                since: now,
                last_arrival: now,
                has_spoken: false,
                failure: None,
            });
        let rank = membership.rank.unwrap_or(round.ranks.len() as u32);
        round.ranks.insert(rank, None);
        round.last_arrival = now;
        (id, rank)
    }

    pub(super) fn leave_round(
        &mut self,
        now: Moment,
        launch: &LaunchKey,
        id: RoundId,
        key: &RequestKey,
        refusal: Refusal,
    ) {
        let Some(round) = self.rounds.get_mut(launch, id) else { return };
        let leaver = round.ranks.values_mut().find_map(|slot| slot.take_if(|member| member.key == *key));
        if let Some(leaver) = leaver
            && let Some(membership) = leaver.membership.clone()
        {
            let rank = leaver.rank();
            self.refuse(vec![leaver], |_| refusal.clone());
            self.fail_round(now, &membership, id, Refusal::FellowLeft { rank });
        }
    }

    fn fail_round(&mut self, now: Moment, membership: &Membership, id: RoundId, failure: Refusal) {
        let launch = &membership.launch;
        let Some(round) = self.rounds.get_mut(launch, id) else { return };
        let members = round.take_members();
        let is_news = round.failure.is_none();
        let failure = round.failure.get_or_insert(failure).clone();
        // Without a launcher, the same key may name the user's next attempt.
        if round.ranks.len() >= round.size as usize || membership.launcher.is_none() {
            self.close_round(launch, id);
        } else {
            self.timers.set(Timer::Round(launch.clone(), id), now + GIVE_UP_AFTER);
        }
        self.report_failed_part(now, Some(membership).filter(|_| is_news), &failure);
        self.refuse(members, |_| failure.clone());
    }

    pub(super) fn round_is_late(&mut self, now: Moment, launch: &LaunchKey, id: RoundId) {
        let Some(round) = self.rounds.get_mut(launch, id) else { return };
        let (waited, missing) = (round.patience(), round.describe_missing());
        let deadline = round.last_arrival + waited;
        if now >= deadline || round.failure.is_some() {
            let members = round.take_members();
            let timeout_was_set = members.iter().any(|member| member.timeout.is_some());
            self.close_round(launch, id);
            let refusal = Refusal::RanksMissing { waited, missing, timeout_was_set };
            self.report_failed_part(
                now,
                members.first().and_then(|member| member.membership.as_ref()),
                &refusal,
            );
            return self.refuse(members, |_| refusal.clone());
        }
        if !mem::replace(&mut round.has_spoken, true) {
            let calls: Vec<_> = round.members().map(|member| member.call).collect();
            for (index, call) in calls.into_iter().enumerate() {
                self.reply(
                    call,
                    Reply::Waiting { position: 0, reason: missing.clone(), announce: index == 0 },
                );
            }
        }
        // A rank that arrives meanwhile may bring a shorter timeout.
        self.timers.set(Timer::Round(launch.clone(), id), deadline.min(now + SAY_MISSING_AFTER));
    }

    pub(super) fn abandon_rounds(&mut self, refusal: &Refusal) {
        for (launch, rounds) in mem::take(&mut self.rounds.launches) {
            for (id, mut round) in rounds {
                self.timers.clear(&Timer::Round(launch.clone(), id));
                self.refuse(round.take_members(), |_| refusal.clone());
            }
        }
    }

    fn close_round(&mut self, launch: &LaunchKey, id: RoundId) {
        self.timers.clear(&Timer::Round(launch.clone(), id));
        if let Some(rounds) = self.rounds.launches.get_mut(launch) {
            rounds.remove(&id);
            if rounds.is_empty() {
                self.rounds.launches.remove(launch);
            }
        }
    }

    /// The launches whose ranks are still arriving.
    pub(super) fn gatherings(&self) -> impl Iterator<Item = WaiterSummary> + '_ {
        self.rounds.launches.values().flat_map(BTreeMap::values).filter_map(|round| {
            let first = round.members().next()?;
            Some(WaiterSummary {
                name: first.name.clone(),
                uid: first.key.uid,
                position: 0,
                ranks: round.size,
                wants: String::new(),
                reason: round.describe_missing(),
                since: round.since,
                parent: self.lease_of_scope(first.scope),
            })
        })
    }
}
