//! Why a seat is what it is, in words.

use crate::{
    inventory::Distance,
    placement::{Amount, Binding, Node, Placement, Share},
};

pub fn for_seat(node: &Node, seat: &Placement, amount: Amount, binding: Binding) -> String {
    let parts =
        [Some(for_gpus(node, seat, amount, binding)), for_nics(node, seat), for_cpus(node, seat, binding)];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn for_gpus(node: &Node, seat: &Placement, amount: Amount, binding: Binding) -> String {
    let inventory = &node.inventory;
    let gpus = || seat.holdings.iter().map(|holding| holding.device.gpu);
    let is_near_binding = binding == Binding::Keep && seat.occupies_cpus;
    match (seat.holdings.as_slice(), amount) {
        ([], _) => "no GPU wanted".to_owned(),
        (_, _) if is_near_binding => "GPU: the nearest on offer to its CPUs".to_owned(),
        ([_], Amount::Part(_) | Amount::Memory { .. }) => "GPU: the fullest that has room".to_owned(),
        ([only], _) if only.share < Share::WHOLE => "GPU: shared by its block of ranks".to_owned(),
        ([_], _) => "GPU: next in the best-connected free set".to_owned(),
        _ => {
            let pairs = || gpus().flat_map(|a| gpus().filter(move |&b| a < b).map(move |b| (a, b)));
            let farthest = pairs()
                .map(|(a, b)| inventory.distance(&inventory.gpu(a).locality, &inventory.gpu(b).locality))
                .max();
            let linked = farthest.is_some()
                && pairs().all(|ends| inventory.links.iter().any(|link| link.ends == ends));
            let how =
                if linked { "linked directly" } else { farthest.map_or("one card", Distance::describe) };
            format!("GPUs: the best-connected free set, {how}")
        }
    }
}

fn for_nics(node: &Node, seat: &Placement) -> Option<String> {
    let inventory = &node.inventory;
    let nics = || seat.nics.iter().map(|&nic| &inventory.nic(nic).locality);
    let to_nearest = |holding: &crate::placement::Holding| {
        nics().map(|nic| inventory.distance(&inventory.gpu(holding.device.gpu).locality, nic)).min()
    };
    let from_cpus = || nics().map(|nic| inventory.cpu_distance(&seat.cpus, &nic.cpus)).min();
    let distance = seat.holdings.iter().filter_map(to_nearest).max().or_else(from_cpus)?;
    Some(format!("NIC: {}", distance.describe()))
}

fn for_cpus(node: &Node, seat: &Placement, binding: Binding) -> Option<String> {
    let near = || seat.holdings.iter().map(|holding| &node.inventory.gpu(holding.device.gpu).locality.cpus);
    let all_near = seat.cpus.iter().all(|cpu| near().any(|cpus| cpus.contains(cpu)));
    let choice = if all_near { "near the GPU" } else { "the least used" };
    (!seat.cpus.is_empty()).then(|| match binding {
        Binding::Keep => "CPUs: kept".to_owned(),
        Binding::Cores => format!("CPUs: {choice}"),
        Binding::None => format!("CPUs: {choice}, not bound"),
    })
}
