//! `topo`, `plan`, and the PMIx-style queries.

use gpubroker_proto::v1::{self, Distance, device_distance::Device, list_device_users_request};
use serde_json::Value;

use crate::support::*;

#[test]
fn topo_needs_no_broker() {
    let host = Host::simulating("frontier");
    let tree = host.run("gpubroker topo");
    assert!(
        ["Package 0", "NUMA node", "GPU 7", "NIC cxi3", "NIC \\ GPU"]
            .iter()
            .all(|words| tree.ok().contains(words)),
        "{tree:?}"
    );
    let json: Value = serde_json::from_str(host.run("gpubroker topo --json").ok()).unwrap();
    assert_eq!(
        (json["gpus"][4]["bus_id"].as_str(), json["distances"].as_array().unwrap().len()),
        (Some("0000:d1:00.0"), 32)
    );
    assert!(!host.path("private").exists());
}

#[test]
fn plan_gives_what_the_launch_then_gets_and_takes_nothing() {
    let host = Host::simulating("p4d");
    let _other = host.holding("gpubroker run --gpus 3", "other");
    host.seat("other");
    let table = host.run("gpubroker plan --ranks 2 --gpus 2");
    assert!(
        table.ok().contains("GPUs: the best-connected free set, linked directly; NIC: same PCIe"),
        "{table:?}"
    );
    let plan: v1::PlanResponse = gpubroker_broker::view::json::from_line(
        host.run("gpubroker plan --ranks 2 --gpus 2 --json").ok().as_bytes(),
    )
    .unwrap();
    assert_eq!(host.status().leases.len(), 1);

    let seats = host.granted(&ranks(2, "--gpus 2 --bind cores"));
    assert_eq!(column(&seats, "GPUBROKER_LEASE_GPUS"), ["4,5", "6,7"]);
    for (planned, seat) in plan.seats.iter().map(|planned| planned.seat.as_ref().unwrap()).zip(&seats) {
        assert_eq!(format!("{},{}", planned.gpus[0].index, planned.gpus[1].index), seat.gpus());
        assert_eq!(
            (planned.nics[0].name.as_str(), planned.cpus.as_str()),
            (seat.get("GPUBROKER_LEASE_NICS"), seat.get("GPUBROKER_LEASE_CPUS"))
        );
    }
    assert!(host.run("gpubroker plan --ranks 8").ok().contains("Now it would wait: needs 8 GPUs"));
    host.run("gpubroker plan --ranks 9 --gpus 1").fails(125, &["only 8"]);
}

#[tokio::test]
async fn a_seat_knows_its_distances_and_a_device_its_ranks() {
    let host = Host::simulating("p4d");
    let _launch = host.holding(&ranks(4, ""), "rank");
    let lease_id = &host.seats("rank", 4)[0].lease().to_owned();
    let client = host.client();

    let distances = |rank| {
        client.call(move |mut stub| async move {
            stub.get_distances(v1::GetDistancesRequest { lease_id: lease_id.clone(), rank }).await
        })
    };
    let devices = distances(2).await.unwrap().devices;
    let nics = devices.iter().filter(|entry| matches!(entry.device, Some(Device::Nic(_))));
    let (from_cpus, from_gpu): (Vec<_>, Vec<_>) =
        nics.map(|entry| (entry.min_distance(), entry.gpu_distance())).unzip();
    assert_eq!(from_cpus, [Distance::NumaNode, Distance::NumaNode, Distance::Machine, Distance::Machine]);
    assert!(
        from_gpu[1] <= Distance::RootComplex
            && from_gpu[0] == Distance::NumaNode
            && from_gpu[3] == Distance::Machine
    );
    assert_eq!((devices.len(), devices[2].gpu_distance()), (12, Distance::SameDevice));
    assert_eq!(distances(4).await.unwrap_err().code(), Some(tonic::Code::NotFound));

    let ranks_on = async |device: list_device_users_request::Device| {
        let request = &v1::ListDeviceUsersRequest { device: Some(device) };
        let users =
            client.call(|mut stub| async move { stub.list_device_users(request.clone()).await }).await?.users;
        Ok::<Vec<u32>, gpubroker_client::Error>(
            users.iter().filter_map(|user| Some(user.seat.as_ref()?.rank)).collect(),
        )
    };
    use list_device_users_request::Device::{Gpu, Nic};
    assert_eq!(ranks_on(Nic("20:1b.0".into())).await.unwrap(), [2, 3]);
    assert_eq!(ranks_on(Gpu("1".into())).await.unwrap(), [1]);
    assert!(ranks_on(Gpu("7".into())).await.unwrap().is_empty());
    assert_eq!(ranks_on(Nic("mlx5_9".into())).await.unwrap_err().code(), Some(tonic::Code::InvalidArgument));
}

#[test]
fn plan_says_where_a_topology_file_goes() {
    Host::simulating("p4d").run("gpubroker plan --topology node.xml").fails(125, &["serve --topology FILE"]);
}
