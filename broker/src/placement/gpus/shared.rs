//! Packing fractions onto GPUs, the largest first.

use std::cmp::Reverse;

use super::Attempt;
use crate::placement::{Device, connectivity::best_set, demand::Group};

#[derive(Clone, Copy)]
pub(super) enum Packing {
    /// Onto the nearest, then the fullest GPU that has room, which keeps whole GPUs free.
    Tight,
    /// Onto the emptiest.
    Even,
}

pub(super) fn place(attempt: &mut Attempt<'_>, groups: &[&Group], packing: Packing) -> Option<()> {
    let node = attempt.node;
    let mut groups = groups.to_vec();
    groups.sort_by_cached_key(|group| (group.allowed.len(), Reverse(group.total(node))));
    for group in groups {
        let scored = attempt.allowed(group).filter_map(|device| {
            let left = attempt.free.get(node, device).0.checked_sub(group.share_of(node, device)?.0)?;
            match packing {
                Packing::Tight => Some(((attempt.remoteness(group, device), left), device)),
                Packing::Even => Some(((0, u64::MAX - left), device)),
            }
        });
        let scored: Vec<_> = scored.collect();
        let best = scored.iter().map(|(score, _)| *score).min()?;
        let equals: Vec<Device> =
            scored.iter().filter(|(score, _)| *score == best).map(|(_, device)| *device).collect();
        let device = *best_set(node, &equals, 1, attempt.idle).first()?;
        attempt.give(group, device, group.share_of(node, device)?)?;
    }
    Some(())
}
