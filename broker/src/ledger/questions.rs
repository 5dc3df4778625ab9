//! Calls whose answer has to wait: for the drivers, for a search, or for the store.

use std::collections::BTreeSet;

use super::{context::Context, effect::Reply, lease::Seat, parts::Parts, refusal::Refusal, status};
use crate::{
    ids::{CallId, LeaseId, Moment},
    inventory::GpuIndex,
    placement::GpuSet,
};

#[derive(Default)]
pub(super) struct Questions(Vec<(CallId, Moment, Question)>);

pub(super) enum Question {
    Status,
    Plan(Box<status::Proposal>),
    /// Which processes still run in the lease.
    Released(Option<LeaseId>),
    Drained(BTreeSet<GpuIndex>),
}

impl Questions {
    pub(super) fn add(&mut self, now: Moment, call: CallId, question: Question) {
        self.0.push((call, now, question));
    }

    /// To be called when all changes have been stored, or have failed to be.
    pub(super) fn answer(&mut self, cx: &mut Context, parts: &mut Parts, store_failure: Option<&String>) {
        for (call, since, question) in std::mem::take(&mut self.0) {
            let mut drivers_have_answered = || parts.health.readings.refresh(cx, since, GpuSet::ALL);
            let reply = match question {
                Question::Status if drivers_have_answered() => {
                    Reply::Status(Box::new(status::status(cx, parts)))
                }
                Question::Plan(proposal) if drivers_have_answered() => {
                    let plan = status::plan(cx, parts, &proposal);
                    plan.map_or_else(Reply::from, |plan| Reply::Planned(Box::new(plan)))
                }
                Question::Released(id) => {
                    let seats = || {
                        id.and_then(|id| parts.book.leases().get(id))
                            .into_iter()
                            .flat_map(|lease| &lease.seats)
                    };
                    if seats().any(Seat::is_searching) {
                        self.0.push((call, since, question));
                        continue;
                    }
                    Reply::Released(seats().flat_map(|seat| seat.processes()).copied().collect())
                }
                Question::Drained(gpus) => store_failure
                    .map_or(Reply::Drained(gpus), |cause| Refusal::DrainNotStored(cause.clone()).into()),
                Question::Status | Question::Plan(_) => {
                    self.0.push((call, since, question));
                    continue;
                }
            };
            cx.reply(call, reply);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
