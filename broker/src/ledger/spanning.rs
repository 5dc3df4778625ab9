//! This node's part in launches that span nodes. If A held node 1 and B held node 2, both would hang.
//!
//! With a sequencer, each node queues such launches in one agreed order, and none starts anywhere
//! before it fits everywhere. A part that has had its turn keeps it, and needs the sequencer no more
//! to stay in order. Without a turn, a launch waits only so long behind another: see `deadlock`.
//! While the broker of one of its parts is silent, a launch holds nothing and does not start.

use std::{collections::BTreeMap, mem, time::Duration};

use super::{
    context::Context,
    deadlines::Deadlines,
    effect::Effect,
    queue::{Lane, Waiter},
    refusal::Refusal,
    request::Membership,
    sequencer_link::SequencerLink,
};
use crate::{
    ids::{LeaseId, Moment, ScopeId},
    placement::Holding,
    sequencer::{Decision, News, PartId},
};

/// How long a part waits for the launch's other parts to be gathered.
const TURN_WITHIN: Duration = Duration::from_secs(30);
/// A short `--timeout` still leaves this long for the other nodes to answer. A link that has ended has as
/// long to come back.
pub(super) const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// How long a launch waits behind one that it has no agreed order with.
const DEADLOCK_PATIENCE: Duration = Duration::from_secs(60);
const LOOK_FOR_DEADLOCKS_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Spanning {
    link: SequencerLink,
    parts: BTreeMap<LeaseId, Part>,
    /// The parts that the sequencer knows of.
    numbered: BTreeMap<PartId, LeaseId>,
    turn_deadlines: Deadlines<PartId>,
    next_look: Option<Moment>,
}

/// A waiter whose launch has ranks on other nodes.
struct Part {
    scope: ScopeId,
    membership: Membership,
    came_at: Moment,
    /// How long it waits for its turn.
    patience: Duration,
    /// Whether its place in the queue is one that the nodes have agreed on.
    has_turn: bool,
    /// Whether the sequencer's own node has a part.
    with_sequencer: bool,
    /// `None` unless the sequencer knows of it.
    stage: Option<(PartId, Stage)>,
    /// The GPUs that are kept for it while it waits for the other parts.
    reserved: Vec<Holding>,
    /// Since when only launches that span nodes have been in its way.
    crossed_since: Option<Moment>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// It came about when the link ended, as when this node wakes from a freeze, and waits to ask on the next.
    Unheard,
    /// It waits to hear that all parts are gathered.
    Awaited,
    /// Likewise, but it came when there was no sequencer, and starts if it can.
    Belated,
    Given,
    /// It has said that it fits, and waits to hear the same of the others.
    Fits,
    Go,
    /// Another part's broker is silent. Ranks that started now would only wait for that part's.
    Paused,
}

/// What the queue is to do with a waiter.
pub(super) enum Move {
    /// Places are taken in the order of turns.
    ToBack(Lane),
    ToLane(Lane),
    Out(Refusal),
}

impl Spanning {
    pub(super) fn has_sequencer(&self) -> bool {
        self.link.is_up()
    }

    /// Parts that wait for the sequencer go on without it. Those that have no turn ask for one when it is back.
    pub(super) fn set_sequencer(&mut self, cx: &mut Context, is_up: bool) -> Vec<(LeaseId, Move)> {
        self.link.set(cx, is_up);
        let mut orphans = Vec::new();
        for (id, stage) in Vec::from_iter(self.parts.iter().map(|(&id, part)| (id, part.stage))) {
            match stage {
                Some((number, Stage::Unheard)) if is_up => {
                    self.forget(number);
                    self.ask_for_turn(cx, id, Stage::Awaited);
                }
                Some((_, Stage::Unheard)) => {}
                Some((number, _)) => orphans.push(number),
                None if self.has_turn(id) => {}
                None => _ = self.ask_for_turn(cx, id, Stage::Belated),
            }
        }
        orphans.into_iter().filter_map(|number| self.decided(number, Decision::GoAlone)).collect()
    }

    /// As when the sequencer is lost, but a launch with a part on its node waits to learn more.
    pub(super) fn note_silence(&mut self, now: Moment) -> Vec<(LeaseId, Move)> {
        self.link.expect_back_by(now + ANSWER_WITHIN);
        for part in self.parts.values_mut().filter(|part| now.since(part.came_at) < ANSWER_WITHIN) {
            if let Some((number, stage @ Stage::Awaited)) = &mut part.stage {
                *stage = Stage::Unheard;
                self.turn_deadlines.set(*number, now + ANSWER_WITHIN);
            }
        }
        let decide = |part: &Part| {
            let (number, stage) = part.stage.filter(|(_, stage)| *stage != Stage::Unheard)?;
            let waits = stage == Stage::Paused || part.with_sequencer && stage != Stage::Go;
            Some((number, if waits { Decision::Pause } else { Decision::GoAlone }))
        };
        let decisions = Vec::from_iter(self.parts.values().filter_map(decide));
        decisions.into_iter().filter_map(|(number, decision)| self.decided(number, decision)).collect()
    }

    /// Returns the waiter's lane. It `has_turn` if it had one before a restart.
    pub(super) fn admit(&mut self, cx: &mut Context, waiter: &Waiter, has_turn: bool) -> Lane {
        let mut memberships = waiter.members.iter().filter_map(|member| member.membership.as_ref());
        let Some(membership) = memberships.find(|membership| membership.span.is_some()).cloned() else {
            return Lane::Open;
        };
        if !waiter.demand.needs_gpus() {
            self.link.report(cx, &membership, false);
            self.link.note_start(membership);
            return Lane::Open;
        }
        let (scope, reserved) = (waiter.scope(), Vec::new());
        let part = Part {
            scope,
            membership,
            came_at: cx.now,
            patience: waiter
                .timeout()
                .map_or(TURN_WITHIN, |timeout| timeout.clamp(ANSWER_WITHIN, TURN_WITHIN)),
            has_turn,
            with_sequencer: false,
            stage: None,
            reserved,
            crossed_since: None,
        };
        self.parts.insert(waiter.id, part);
        self.next_look.get_or_insert(cx.now + LOOK_FOR_DEADLOCKS_EVERY);
        if has_turn {
            return Lane::Ordered;
        }
        // The other parts of one that is back were told to go on without it.
        let stage = if waiter.is_back { Stage::Belated } else { Stage::Awaited };
        match self.ask_for_turn(cx, waiter.id, stage) {
            Some(Stage::Awaited | Stage::Unheard) => Lane::Held,
            _ => Lane::Unordered,
        }
    }

    pub(super) fn has_turn(&self, id: LeaseId) -> bool {
        self.parts.get(&id).is_some_and(|part| part.has_turn)
    }

    /// For a launch that failed here before it was queued.
    pub(super) fn report_failure(&mut self, cx: &mut Context, membership: &Membership, refusal: &Refusal) {
        if let Some(number) = self.link.report(cx, membership, true) {
            cx.effects.push(Effect::TellSequencer(number, News::Failed(refusal.to_string())));
        }
    }

    /// Forgets a waiter that was granted or refused. Returns whether its other parts may still be waiting.
    pub(super) fn remove(&mut self, cx: &mut Context, id: LeaseId, refusal: Option<&Refusal>) -> bool {
        let Some(part) = self.parts.remove(&id) else { return false };
        self.next_look.take_if(|_| self.parts.is_empty());
        if !part.has_turn && refusal.is_none() {
            self.link.note_start(part.membership);
        }
        let Some((number, stage)) = part.stage else { return true };
        self.forget(number);
        let news = refusal.map(|refusal| News::Failed(refusal.to_string()));
        let news = news.or((stage == Stage::Belated).then_some(News::GoesAlone));
        cx.effects.extend(news.map(|news| Effect::TellSequencer(number, news)));
        stage == Stage::Belated
    }

    pub(super) fn decided(&mut self, number: PartId, decision: Decision) -> Option<(LeaseId, Move)> {
        let id = *self.numbered.get(&number)?;
        let part = self.parts.get_mut(&id)?;
        let (stage, change) = match (decision, part.stage?.1) {
            (Decision::Abort(cause), _) => return Some((id, Move::Out(Refusal::FailedElsewhere(cause)))),
            (Decision::Turn { with_sequencer }, Stage::Awaited | Stage::Belated) => {
                part.with_sequencer = with_sequencer;
                (Some(Stage::Given), Move::ToBack(Lane::Ordered))
            }
            (Decision::Go, Stage::Fits) => (Some(Stage::Go), Move::ToLane(Lane::Ordered)),
            (Decision::Pause, Stage::Given | Stage::Fits) => {
                part.reserved.clear();
                (Some(Stage::Paused), Move::ToLane(Lane::Held))
            }
            (Decision::GoAlone, Stage::Awaited | Stage::Unheard) => (None, Move::ToBack(Lane::Unordered)),
            (Decision::GoAlone, Stage::Belated) => (None, Move::ToLane(Lane::Unordered)),
            (Decision::GoAlone, _) => (None, Move::ToLane(Lane::Ordered)),
            (Decision::Turn { .. } | Decision::Go | Decision::Pause, _) => return None,
        };
        part.has_turn |= stage.is_some();
        part.stage = stage.map(|stage| (number, stage));
        if stage.is_none() {
            self.numbered.remove(&number);
        }
        self.turn_deadlines.clear(number);
        Some((id, change))
    }

    /// The next part that has waited long enough for its turn.
    pub(super) fn pop_late(&mut self, cx: &mut Context) -> Option<(LeaseId, Move)> {
        let number = self.turn_deadlines.pop_due(cx.now)?;
        cx.effects.push(Effect::TellSequencer(number, News::GoesAlone));
        self.decided(number, Decision::GoAlone)
    }

    /// Keeps the GPUs for a part that must not start before the others fit. False for any other waiter.
    pub(super) fn reserve(&mut self, cx: &mut Context, id: LeaseId, holdings: &[Vec<Holding>]) -> bool {
        let Some(Part { stage: Some((number, stage @ Stage::Given)), reserved, .. }) =
            self.parts.get_mut(&id)
        else {
            return false;
        };
        (*stage, *reserved) = (Stage::Fits, holdings.concat());
        cx.effects.push(Effect::TellSequencer(*number, News::Fits));
        true
    }

    /// Ends the reservation of a part that need wait no longer for other nodes.
    pub(super) fn pop_ready(&mut self, scope: ScopeId) -> Option<LeaseId> {
        let is_ready =
            |part: &Part| !part.reserved.is_empty() && !matches!(part.stage, Some((_, Stage::Fits)));
        let (&id, part) = self.parts.iter_mut().find(|(_, part)| part.scope == scope && is_ready(part))?;
        part.reserved.clear();
        Some(id)
    }

    pub(super) fn reserved(&self, scope: ScopeId) -> impl Iterator<Item = (LeaseId, Holding)> {
        let parts = self.parts.iter().filter(move |(_, part)| part.scope == scope);
        parts.flat_map(|(&id, part)| part.reserved.iter().map(move |&holding| (id, holding)))
    }

    pub(super) fn has_parts_in(&self, scope: ScopeId) -> bool {
        self.parts.values().any(|part| part.scope == scope)
    }

    /// The reason for a wait that is not for this node's GPUs.
    pub(super) fn why_held_back(&self, id: LeaseId, is_first_in_line: bool) -> Option<&'static str> {
        match self.parts.get(&id)?.stage.map(|(_, stage)| stage) {
            Some(Stage::Unheard) => Some("this node's broker is rejoining its allocation"),
            Some(Stage::Awaited) => Some("this launch's ranks on other nodes have not all arrived"),
            Some(Stage::Fits) => {
                Some("this launch does not fit yet on another node; see `gpubroker status --all-nodes`")
            }
            Some(Stage::Paused) => Some(
                "the broker on another of this launch's nodes is silent; see `gpubroker status --all-nodes`",
            ),
            _ => (!is_first_in_line).then_some("an earlier launch that spans nodes goes first"),
        }
    }

    /// The parts, when it is time to look for deadlocks among them.
    pub(super) fn pop_suspects(&mut self, now: Moment) -> Vec<LeaseId> {
        let Some(at) = self.next_look.as_mut().filter(|at| **at <= now) else { return Vec::new() };
        *at = now + LOOK_FOR_DEADLOCKS_EVERY;
        let is_paused = |part: &Part| matches!(part.stage, Some((_, Stage::Paused)));
        self.parts.iter().filter(|(_, part)| !is_paused(part)).map(|(&id, _)| id).collect()
    }

    /// `other` is a launch in the part's way that may itself be waiting for the part on another node.
    pub(super) fn note_crossing(
        &mut self,
        now: Moment,
        id: LeaseId,
        other: Option<String>,
    ) -> Option<Refusal> {
        let part = self.parts.get_mut(&id)?;
        let since = mem::take(&mut part.crossed_since).unwrap_or(now);
        let refusal = Refusal::PossibleDeadlock { waited: DEADLOCK_PATIENCE, other: other? };
        part.crossed_since = Some(since);
        (now.since(since) + LOOK_FOR_DEADLOCKS_EVERY >= DEADLOCK_PATIENCE).then_some(refusal)
    }

    pub(super) fn next_deadline(&self) -> Option<Moment> {
        self.turn_deadlines.next().into_iter().chain(self.next_look).min()
    }

    /// Returns the part's new stage, or `None` if there is nobody to ask.
    fn ask_for_turn(&mut self, cx: &mut Context, id: LeaseId, stage: Stage) -> Option<Stage> {
        let part = self.parts.get_mut(&id)?;
        part.membership.span.as_ref()?.launch.as_ref()?;
        let (number, stage, until) = match self.link.report(cx, &part.membership, true) {
            Some(number) if stage == Stage::Belated => (number, stage, cx.now + TURN_WITHIN),
            Some(number) => (number, stage, cx.now + part.patience),
            None => {
                let until = self.link.back_by(cx.now).filter(|_| stage == Stage::Awaited)?;
                (self.link.new_number(), Stage::Unheard, until)
            }
        };
        part.stage = Some((number, stage));
        self.numbered.insert(number, id);
        self.turn_deadlines.set(number, until);
        Some(stage)
    }

    fn forget(&mut self, number: PartId) {
        self.numbered.remove(&number);
        self.turn_deadlines.clear(number);
    }
}
