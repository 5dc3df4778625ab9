//! Giving groups devices of their own.
//!
//! Preferences pick first. Augmenting paths then move picks aside where ranks may use different
//! devices, so a launch fits whenever some assignment exists.

use std::collections::{BTreeMap, BTreeSet};

use super::Attempt;
use crate::{
    inventory::Vendor,
    placement::{
        Device,
        connectivity::best_set,
        demand::{Group, Need},
    },
};

struct Bidder<'a> {
    group: &'a Group,
    wanted: usize,
    /// The free devices that it may use.
    candidates: Vec<Device>,
}

/// Which bidder has each device.
type Owners = BTreeMap<Device, usize>;

pub(super) fn place(attempt: &mut Attempt<'_>, groups: &[&Group]) -> Option<()> {
    let bidders: Vec<Bidder<'_>> = groups.iter().map(|group| bid(attempt, group)).collect::<Option<_>>()?;
    let on_offer: BTreeSet<Device> = bidders.iter().flat_map(|bidder| &bidder.candidates).copied().collect();
    let total: usize = bidders.iter().map(|bidder| bidder.wanted).sum();
    if total > on_offer.len() {
        return None;
    }

    let mut owners = pick_by_preference(attempt, &bidders, &Vec::from_iter(on_offer), total);
    for (index, bidder) in bidders.iter().enumerate() {
        for _ in owners.values().filter(|&&owner| owner == index).count()..bidder.wanted {
            augment(&bidders, index, &mut owners, &mut BTreeSet::new()).then_some(())?;
        }
    }
    for (device, owner) in owners {
        attempt.give(bidders[owner].group, device, attempt.capacity.get(attempt.node, device))?;
    }
    Some(())
}

fn bid<'a>(attempt: &Attempt<'_>, group: &'a Group) -> Option<Bidder<'a>> {
    let Need::Devices(wanted) = group.need else { return None };
    let untouched = |&device: &Device| {
        attempt.free.get(attempt.node, device) == attempt.capacity.get(attempt.node, device)
    };
    let mut candidates: Vec<Device> = attempt.allowed(group).filter(untouched).collect();
    if wanted > 1 {
        let count = |vendor: &Vendor| {
            candidates.iter().filter(|&&device| attempt.vendor_of(device) == *vendor).count()
        };
        let vendor = Vendor::ALL.into_iter().rev().max_by_key(count)?;
        candidates.retain(|&device| attempt.vendor_of(device) == vendor);
    }
    (candidates.len() >= wanted).then_some(Bidder { group, wanted, candidates })
}

fn pick_by_preference(
    attempt: &Attempt<'_>,
    bidders: &[Bidder<'_>],
    on_offer: &[Device],
    total: usize,
) -> Owners {
    let node = attempt.node;
    let launch_set = if attempt.idle && total == bidders.len() {
        on_offer[..total].to_vec()
    } else {
        best_set(node, on_offer, total, attempt.idle)
    };

    let mut owners = Owners::new();
    let mut waiting: Vec<usize> = (0..bidders.len()).collect();
    // Those whose nearest GPUs are gone choose last, so that they take nobody else's nearest.
    for settle_for_less in [false, true] {
        waiting.retain(|&index| {
            let Bidder { group, wanted, candidates } = &bidders[index];
            let reach = |devices: &[Device]| {
                let mut distances: Vec<u64> =
                    devices.iter().map(|&device| attempt.remoteness(group, device)).collect();
                distances.sort_unstable();
                distances.get(wanted - 1).copied()
            };
            let mut open: Vec<Device> =
                candidates.iter().copied().filter(|device| !owners.contains_key(device)).collect();
            let Some(radius) =
                reach(&open).filter(|&radius| settle_for_less || Some(radius) == reach(candidates))
            else {
                return true;
            };
            open.retain(|&device| attempt.remoteness(group, device) <= radius);
            let in_set: Vec<Device> =
                open.iter().copied().filter(|device| launch_set.contains(device)).collect();
            let picked = if in_set.len() >= *wanted {
                best_set(node, &in_set, *wanted, true)
            } else {
                best_set(node, &open, *wanted, attempt.idle)
            };
            owners.extend(picked.into_iter().map(|device| (device, index)));
            false
        });
    }
    owners
}

/// Finds the bidder one more device, moving other bidders to other devices if it must.
fn augment(bidders: &[Bidder<'_>], index: usize, owners: &mut Owners, seen: &mut BTreeSet<Device>) -> bool {
    for &device in &bidders[index].candidates {
        let owner = owners.get(&device).copied();
        if owner != Some(index)
            && seen.insert(device)
            && owner.is_none_or(|owner| augment(bidders, owner, owners, seen))
        {
            owners.insert(device, index);
            return true;
        }
    }
    false
}
