//! From a caller's options and surroundings to what it asks of the node.

use std::collections::BTreeSet;

use bytesize::ByteSize;
use gpubroker_proto::v1::{self, Launcher, options};

use super::{
    binding::{self, Cpus, Start},
    cpus::CpuIntent,
    grant::Intent,
    invalid::Invalid,
    nic::{Network, NicMode, Steering},
    undo::Inherited,
    visibility::{OpenableGpus, Visibility},
};
use crate::{
    inventory::{GpuAccess, GpuIndex},
    placement::{Amount, Ask, Node, Share, select_gpus},
    text,
};

/// A request as the client wrote it. The default is one GPU, for a caller that may use anything.
#[derive(Clone, Debug, Default)]
pub struct Spec {
    pub options: v1::Options,
    pub caller: v1::Caller,
    pub from_hook: bool,
    /// A caller on another node cannot say what its task may open.
    pub is_remote: bool,
}

/// What the seats around a caller mean for its request.
pub struct Enclosure {
    pub fence: Option<BTreeSet<GpuIndex>>,
    /// Whether its variables are those that the seat it is served from set.
    pub has_parents_variables: bool,
}

pub fn resolve(
    node: &Node,
    spec: Spec,
    start: &Start,
    enclosure: &Enclosure,
) -> Result<(Ask, Intent), Invalid> {
    let Spec { options, caller, from_hook, is_remote } = spec;
    let inventory = &node.inventory;
    if options.fence
        && !node.is_simulated
        && let Some((gpu, _)) = inventory.indexed_gpus().find(|(_, gpu)| gpu.access == GpuAccess::Assumed)
    {
        return Err(Invalid::CannotFence(gpu));
    }
    let openable =
        OpenableGpus::new(inventory, caller.devices.as_ref().map(|files| files.openable.as_slice()));
    let mut openable = openable.behind_fence(inventory, enclosure.fence.as_ref());
    if options.uuids || is_remote && !node.is_simulated {
        openable.distrust();
    }
    if caller.has_mps && !node.is_simulated {
        openable.behind_mps();
    }
    let Cpus { binding, limit, affinity } =
        binding::decide(&inventory.cpus, node.is_simulated, &options, &caller, start)?;
    let inherited = Inherited::new(caller.environment);
    let variables = if enclosure.has_parents_variables { &inherited.current } else { &inherited.original };
    let mut allowed = openable.allowed(node, variables);
    let reachable = allowed.devices.iter().map(|device| device.gpu).collect();
    if !options.from.is_empty() {
        let chosen = select_gpus(inventory, &options.from)?;
        allowed.devices.retain(|device| chosen.contains(&device.gpu));
        allowed.narrowed_by.push(format!("--from {}", text::ranges(chosen.iter().map(|gpu| gpu.0.into()))));
    }

    let default_nic_mode = match start.launcher {
        Launcher::Torchrun | Launcher::DeepSpeed | Launcher::Unspecified => NicMode::Report,
        Launcher::Slurm | Launcher::Flux if !start.offers_pmi => NicMode::Report,
        _ => NicMode::Cautious,
    };
    let mode = match options.nic() {
        v1::NicMode::Unspecified => default_nic_mode,
        v1::NicMode::Mpi => NicMode::Mpi,
        v1::NicMode::Fabric => NicMode::Fabric,
        v1::NicMode::Report => NicMode::Report,
    };
    let steering = Steering { mode, network: caller.network.map(Network::from) };
    let joins = !options.lease.is_empty() && options.amount.is_none() && options.from.is_empty();
    let visibility = match options.visibility() {
        _ if joins => Visibility::Own,
        // Their workers call set_device(LOCAL_RANK).
        v1::Visibility::Unspecified if matches!(start.launcher, Launcher::Torchrun | Launcher::DeepSpeed) => {
            Visibility::Launch
        }
        v1::Visibility::Unspecified | v1::Visibility::Own => Visibility::Own,
        v1::Visibility::OwnFirst => Visibility::OwnFirst,
        v1::Visibility::Launch => Visibility::Launch,
    };

    let mut amount = amount(options.amount)?;
    if joins && options.fence {
        return Err(Invalid::BadField {
            field: "--fence with --lease",
            rule: "needs GPUs of its own; add --gpus all",
        });
    }
    // A task that may use no GPU is no error to a hook, and still counts towards its launch.
    if joins || from_hook && node.pool.is_disjoint(&reachable) {
        amount = Amount::Whole(0);
    }
    let min_memory_bytes = Some(options.min_gpu_memory_bytes).filter(|&bytes| bytes > 0);
    if let Some(bytes) = min_memory_bytes {
        if !matches!(amount, Amount::Whole(_) | Amount::All) {
            return Err(Invalid::BadField {
                field: "the least memory of each GPU",
                rule: "goes only with a count of whole GPUs",
            });
        }
        allowed.narrowed_by.push(format!("--gpu-memory {}", ByteSize(bytes)));
    }
    let cpus = CpuIntent { binding, limit, sets_threads: options.threads };
    let ask = Ask {
        amount,
        min_memory_bytes,
        allowed: allowed.devices,
        narrowed_by: allowed.narrowed_by,
        has_from: !options.from.is_empty(),
        guess: allowed.guess,
        ordinals: visibility.ordinals(&inherited.original),
        reachable,
        nics: steering.allowed_nics(inventory, &inherited.original),
        require_gdr: options.require_gdr,
        has_mps: caller.has_mps,
        binding,
        cores: Some(options.cores).filter(|&cores| cores > 0),
        threads: cpus.users_threads(&inherited),
        cpuset: cpus.limit.clone(),
        affinity,
    };
    let [earlier_gpus, started_gpus] = [&caller.earlier_gpus, &caller.started_gpus].map(|list| {
        let list = Some(list).filter(|list| !list.is_empty());
        list.and_then(|list| select_gpus(inventory, list).ok()).unwrap_or_default()
    });
    let kept_leases = caller.kept_lease_ids.iter().filter_map(|id| id.parse().ok()).collect();
    Ok((
        ask,
        Intent {
            inherited,
            openable,
            visibility,
            steering,
            amount,
            cpus,
            from_hook,
            joins,
            wants_uuids: options.uuids,
            earlier_gpus,
            started_gpus,
            kept_leases,
        },
    ))
}

fn amount(amount: Option<options::Amount>) -> Result<Amount, Invalid> {
    let bad = |field, rule| Invalid::BadField { field, rule };
    Ok(match amount {
        None | Some(options::Amount::AllGpus(false)) => Amount::Default,
        Some(options::Amount::AllGpus(true)) => Amount::All,
        Some(options::Amount::Gpus(count)) => Amount::Whole(count),
        Some(options::Amount::Fraction(fraction)) => {
            let share = Share::from_fraction(fraction.numerator, fraction.denominator)
                .filter(|&share| share >= Share::SMALLEST);
            Amount::Part(share.ok_or(bad(
                "a fraction of a GPU",
                "must be from 0.001 to 1; ask for 0 or for whole GPUs otherwise",
            ))?)
        }
        Some(options::Amount::GpuMemoryBytes(0)) => return Err(bad("the GPU memory", "must be above zero")),
        Some(options::Amount::GpuMemoryBytes(bytes)) => Amount::Memory { bytes },
        Some(options::Amount::RanksPerGpu(0)) => {
            return Err(bad("the number of ranks per GPU", "must be above zero"));
        }
        Some(options::Amount::RanksPerGpu(ranks)) => Amount::RanksPerGpu(ranks),
    })
}
