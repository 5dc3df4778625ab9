//! The variables that steer MPI and libfabric to a NIC. NCCL's are never set: they must not differ
//! between ranks.

use std::collections::BTreeSet;

use super::{TaskEnvironment, Variables, entries, set};
use crate::{
    inventory::{Distance, Fabric, Inventory, Nic, NicIndex},
    ledger::Granted,
    placement::preferred_nics,
    text::comma_list,
};

const UCX: &str = "UCX_NET_DEVICES";
const ACCELERATOR_RANK: &str = "OMPI_MCA_opal_common_ofi_accelerator_rank";
const VERBS: &[Fabric] = &[Fabric::InfiniBand, Fabric::Roce];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NicMode {
    Report,
    Mpi,
    Fabric,
}

/// A variable that selects among the NICs of some fabrics.
struct Selector {
    name: &'static str,
    fabrics: &'static [Fabric],
    /// Whether an entry of the user's value means this NIC.
    selects: fn(&str, &Nic) -> bool,
    /// The least mode that sets it, and its value for these NICs. `None`: it is only read.
    writer: Option<(NicMode, Writer)>,
}

type Writer = fn(&[&Nic]) -> Option<String>;

const SELECTORS: &[Selector] = &[
    Selector {
        name: UCX,
        fabrics: VERBS,
        selects: |entry, nic| entry.split(':').next() == Some(&nic.name),
        writer: Some((NicMode::Mpi, names_with_ports)),
    },
    Selector {
        name: "FI_VERBS_DEVICE_NAME",
        fabrics: VERBS,
        selects: |entry, nic| nic.name.starts_with(entry),
        writer: Some((NicMode::Fabric, names)),
    },
    Selector {
        name: "FI_VERBS_IFACE",
        fabrics: VERBS,
        selects: |entry, nic| nic.interfaces.iter().any(|interface| interface.starts_with(entry)),
        writer: None,
    },
    Selector {
        name: "FI_EFA_IFACE",
        fabrics: &[Fabric::Efa],
        selects: |entry, nic| entry == nic.name,
        writer: Some((NicMode::Fabric, names)),
    },
    Selector {
        name: "FI_CXI_DEVICE_NAME",
        fabrics: &[Fabric::Slingshot],
        selects: |entry, nic| entry == nic.name,
        writer: Some((NicMode::Fabric, names)),
    },
    Selector {
        name: "FI_OPX_HFI_SELECT",
        fabrics: &[Fabric::OmniPath],
        // Selectors such as `numa:0:1` are the library's to interpret.
        selects: |entry, nic| entry.parse::<u32>().is_err() || Some(entry) == unit(nic),
        writer: Some((NicMode::Fabric, first_unit)),
    },
    Selector {
        name: "HFI_UNIT",
        fabrics: &[Fabric::OmniPath],
        selects: |entry, nic| Some(entry) == unit(nic),
        writer: Some((NicMode::Fabric, first_unit)),
    },
];

/// The NICs that the user's own values allow. `None`: all.
pub fn allowed_nics(inventory: &Inventory, original: &Variables) -> Option<BTreeSet<NicIndex>> {
    let is_allowed = |nic: &Nic| {
        SELECTORS.iter().filter(|selector| selector.fabrics.contains(&nic.fabric)).all(|selector| {
            let Some(value) = users_value(original, selector.name) else { return true };
            let (list, excludes) = value.strip_prefix('^').map_or((value, false), |list| (list, true));
            let selects = |nic: &Nic| entries(list).any(|entry| (selector.selects)(entry, nic));
            // `ib0` is TCP over that NIC. UCX falls back on it only if the list has no verbs device.
            if selector.name == UCX && !excludes && !inventory.nics.iter().any(selects) {
                return entries(list).any(|entry| nic.interfaces.iter().any(|interface| interface == entry));
            }
            selects(nic) != excludes
        })
    };
    let allowed: BTreeSet<NicIndex> =
        inventory.indexed_nics().filter(|(_, nic)| is_allowed(nic)).map(|(index, _)| index).collect();
    (allowed.len() < inventory.nics.len()).then_some(allowed)
}

pub(super) fn steer(grant: &Granted, original: &Variables, mode: NicMode, task: &mut TaskEnvironment) {
    let (inventory, seat) = (&grant.node.inventory, &grant.placement);
    let nics: Vec<&Nic> = seat.nics.iter().map(|&nic| inventory.nic(nic)).collect();
    if mode == NicMode::Report || nics.is_empty() {
        return;
    }
    let is_located = |nic: &&Nic| match seat.holdings.as_slice() {
        [] => inventory.cpu_distance(&seat.cpus, &nic.locality.cpus) != Distance::Unknown,
        holdings => holdings.iter().all(|holding| {
            inventory.distance(&inventory.gpu(holding.device.gpu).locality, &nic.locality)
                != Distance::Unknown
        }),
    };
    if !nics.iter().all(is_located) {
        if preferred_nics(inventory, grant.node.nics_in_service()).len() > 1 {
            task.notices.push(
                "this node does not say which NIC is near which GPU, so none is steered to; \
                 `gpubroker serve --topology FILE` can supply that"
                    .to_owned(),
            );
        }
        return;
    }

    for selector in SELECTORS.iter().filter(|selector| selector.name != UCX || ucx_may_use_verbs(original)) {
        let own: Vec<&Nic> =
            nics.iter().copied().filter(|nic| selector.fabrics.contains(&nic.fabric)).collect();
        let Some((_, write)) = selector.writer.filter(|(least, _)| mode >= *least && !own.is_empty()) else {
            continue;
        };
        let value = match users_value(original, selector.name)
            .filter(|value| selector.name == UCX && !value.starts_with('^'))
        {
            // Keep the user's ports, and devices such as `eth0` that are not ours to choose among.
            Some(value) => {
                let others = |entry: &&str| {
                    inventory.nics.iter().any(|nic| !own.contains(&nic) && (selector.selects)(entry, nic))
                };
                Some(comma_list(entries(value).filter(|entry| !others(entry))))
            }
            None => write(&own),
        };
        if let Some(value) = value {
            set(&mut task.edits, selector.name, value);
        }
    }
    if !seat.holdings.is_empty() && !original.contains_key(ACCELERATOR_RANK) {
        set(&mut task.edits, ACCELERATOR_RANK, grant.rank_on_device.to_string());
    }
}

/// Without a verbs transport, a list of only verbs devices would leave UCX no network.
fn ucx_may_use_verbs(original: &Variables) -> bool {
    let Some(value) = users_value(original, "UCX_TLS") else { return true };
    if let Some(denied) = value.strip_prefix('^') {
        let denies = |transport| entries(denied).any(|entry| entry == transport);
        return !(denies("ib") || denies("rc") && denies("ud"));
    }
    // Such as `rc_x` or `\ud_verbs`. One marked `:aux` only sets up connections.
    entries(value).filter(|entry| !entry.ends_with(":aux")).any(|entry| {
        matches!(entry.trim_start_matches('\\').split('_').next(), Some("all" | "ib" | "rc" | "ud" | "dc"))
    })
}

fn users_value<'a>(original: &'a Variables, name: &str) -> Option<&'a str> {
    original.get(name).map(|value| value.trim()).filter(|value| !value.is_empty() && *value != "all")
}

fn names(nics: &[&Nic]) -> Option<String> {
    Some(comma_list(nics.iter().map(|nic| &nic.name)))
}

fn names_with_ports(nics: &[&Nic]) -> Option<String> {
    let ports =
        nics.iter().flat_map(|nic| nic.active_ports.iter().map(|port| format!("{}:{port}", nic.name)));
    Some(comma_list(ports)).filter(|list| !list.is_empty())
}

fn first_unit(nics: &[&Nic]) -> Option<String> {
    unit(nics.first()?).map(str::to_owned)
}

/// Known only while the device has its kernel name.
fn unit(nic: &Nic) -> Option<&str> {
    nic.name.strip_prefix("hfi1_")
}
