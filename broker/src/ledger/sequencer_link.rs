//! What this node tells the sequencer, and what it keeps to tell once the link is back.

use std::{collections::VecDeque, mem};

use super::{context::Context, effect::Effect, request::Membership};
use crate::{
    ids::Moment,
    sequencer::{Gathered, News, PartId},
};

/// Parts of earlier launches have long stopped waiting.
const MOST_UNTOLD: usize = 64;

#[derive(Default)]
pub(super) struct SequencerLink {
    is_up: bool,
    /// Until then, a link that has ended is expected back.
    back_by: Option<Moment>,
    last_number: u64,
    /// The launches that started here without a turn while it was down.
    untold: VecDeque<Membership>,
}

impl SequencerLink {
    pub(super) fn is_up(&self) -> bool {
        self.is_up
    }

    pub(super) fn set(&mut self, cx: &mut Context, is_up: bool) {
        self.is_up = is_up;
        if !is_up {
            return;
        }
        self.back_by = None;
        for launch in mem::take(&mut self.untold) {
            let Some(part) = gathered(cx.now, &launch) else { continue };
            let number = self.new_number();
            // An earlier link may have counted its ranks.
            let news = [News::Gathered(Gathered { local_size: 0, ..part }), News::GoesAlone];
            cx.effects.extend(news.map(|news| Effect::TellSequencer(number, news)));
        }
    }

    pub(super) fn expect_back_by(&mut self, at: Moment) {
        (self.is_up, self.back_by) = (false, Some(at));
    }

    /// `None` unless it is down, and still expected back.
    pub(super) fn back_by(&self, now: Moment) -> Option<Moment> {
        self.back_by.filter(|&at| now < at)
    }

    pub(super) fn new_number(&mut self) -> PartId {
        self.last_number += 1;
        PartId(self.last_number)
    }

    /// Says that a part is gathered. `None` if nobody can be told.
    pub(super) fn report(&mut self, cx: &mut Context, launch: &Membership, waits: bool) -> Option<PartId> {
        let part = gathered(cx.now, launch).filter(|_| self.is_up)?;
        let number = self.new_number();
        cx.effects.push(Effect::TellSequencer(number, News::Gathered(Gathered { waits, ..part })));
        Some(number)
    }

    /// For a part that starts without a turn. Its other parts must not wait for it to ask for one.
    pub(super) fn note_start(&mut self, launch: Membership) {
        if !self.is_up {
            self.untold.truncate(MOST_UNTOLD - 1);
            self.untold.push_front(launch);
        }
    }
}

/// `None` for a launch that has no name in common with its other parts.
fn gathered(now: Moment, membership: &Membership) -> Option<Gathered> {
    let span = membership.span.as_ref()?;
    Some(Gathered {
        launch: format!("{} {}", membership.launch.uid.0, span.launch.as_ref()?),
        local_size: span.local_size,
        world_size: span.world_size,
        waits: true,
        age: span.started.map(|started| now.since(started)),
    })
}
