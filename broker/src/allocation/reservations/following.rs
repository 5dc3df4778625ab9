//! The coordinator's view of one node, for as long as it answers and again when it is back.

use std::{sync::Arc, time::Duration};

use gpubroker_client::Client;
use gpubroker_proto::v1;

use crate::{
    clock,
    cluster::{HostLease, Report},
    ids::{LeaseId, Moment, Uid},
    inventory::{GpuIndex, Inventory, MAX_GPUS, NicIndex},
    placement::{Node, Share},
    policy::Profile,
};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// `tell` gets `None` when the node is lost.
pub(super) async fn follow(client: Client, tell: impl Fn(Option<(Arc<Node>, Report)>)) {
    let mut pause = FIRST_PAUSE;
    loop {
        if let Ok(response) = client.reservations().follow(v1::FollowRequest {}).await {
            let (mut reports, mut node) = (response.into_inner(), None);
            while let Ok(Some(mut message)) = reports.message().await {
                node = message.hardware.take().map_or(node, |hardware| node_of(hardware).map(Arc::new));
                let Some(node) = &node else { break };
                tell(Some((Arc::clone(node), report_of(node, message))));
                pause = FIRST_PAUSE;
            }
        }
        tell(None);
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

fn node_of(hardware: v1::NodeHardware) -> Option<Node> {
    let inventory =
        serde_json::from_str(&hardware.inventory).ok().filter(|it: &Inventory| it.gpus.len() <= MAX_GPUS)?;
    let mut node =
        Node::new(inventory, Some(hardware.pool.iter().map(|&gpu| GpuIndex(gpu as u16)).collect()));
    node.excluded_nics = hardware.excluded_nics.iter().map(|&nic| NicIndex(nic as u16)).collect();
    node.is_simulated = hardware.simulated;
    Some(node)
}

fn report_of(node: &Node, message: v1::NodeReport) -> Report {
    let gpu = |index: u32| ((index as usize) < node.inventory.gpus.len()).then_some(GpuIndex(index as u16));
    let duration = |duration: Option<prost_types::Duration>| Duration::try_from(duration?).ok();
    let lease = |lease: v1::ReportedLease| {
        let shares = lease
            .shares
            .into_iter()
            .filter_map(|(index, share)| Some((gpu(index)?, Share(share).min(Share::WHOLE))));
        let shares = Vec::from_iter(shares);
        let size = shares.iter().map(|(_, share)| *share).sum();
        HostLease {
            id: LeaseId(lease.id),
            profile: Profile::new(Uid(lease.uid), duration(lease.time_limit), &lease.label, size),
            name: lease.name,
            label: lease.label,
            started: Moment(clock::now().0.saturating_sub(duration(lease.age).unwrap_or_default())),
            is_reservation: lease.is_reservation,
            shares,
        }
    };
    Report {
        out_of_service: message.out_of_service.into_iter().filter_map(gpu).collect(),
        kept: message.kept.into_iter().filter_map(gpu).collect(),
        leases: message.leases.into_iter().map(lease).collect(),
    }
}
