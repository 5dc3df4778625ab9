//! An ended lease as the API's JSON. Reflection gives the same, at several times the cost.

use gpubroker_proto::v1;
use serde::Serialize;

use crate::view::json;

#[derive(Serialize)]
struct Lease<'a> {
    id: &'a str,
    name: &'a str,
    uid: u32,
    launcher: &'a str,
    parent_lease_id: &'a str,
    seats: Vec<Seat<'a>>,
    requested_at: Option<String>,
    granted_at: Option<String>,
    ended_at: Option<String>,
}

#[derive(Serialize)]
struct Seat<'a> {
    rank: u32,
    gpus: Vec<Gpu<'a>>,
    nics: Vec<Nic<'a>>,
    cpus: &'a str,
    state: &'static str,
}

#[derive(Serialize)]
struct Gpu<'a> {
    index: u32,
    bus_id: &'a str,
    uuid: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tile: Option<u32>,
    share: f64,
}

#[derive(Serialize)]
struct Nic<'a> {
    name: &'a str,
    bus_id: &'a str,
}

/// It ends with a newline.
pub(super) fn encode(lease: &v1::Lease) -> String {
    let time = |time: Option<prost_types::Timestamp>| time.map(|time| time.to_string());
    let line = Lease {
        id: &lease.id,
        name: &lease.name,
        uid: lease.uid,
        launcher: &lease.launcher,
        parent_lease_id: &lease.parent_lease_id,
        seats: lease.seats.iter().map(seat).collect(),
        requested_at: time(lease.requested_at),
        granted_at: time(lease.granted_at),
        ended_at: time(lease.ended_at),
    };
    json::inert(&serde_json::to_string(&line).unwrap_or_default()) + "\n"
}

fn seat(seat: &v1::Seat) -> Seat<'_> {
    let gpus = seat.gpus.iter().map(|gpu| Gpu {
        index: gpu.index,
        bus_id: &gpu.bus_id,
        uuid: &gpu.uuid,
        tile: gpu.tile,
        share: gpu.share,
    });
    let nics = seat.nics.iter().map(|nic| Nic { name: &nic.name, bus_id: &nic.bus_id });
    Seat {
        rank: seat.rank,
        gpus: gpus.collect(),
        nics: nics.collect(),
        cpus: &seat.cpus,
        state: seat.state().as_str_name(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With every field spelt out, a new one cannot be added to the API and forgotten here.
    #[test]
    fn a_line_reads_back_as_the_lease() {
        let gpu = v1::SeatGpu { index: 1, bus_id: "b".into(), uuid: "u".into(), tile: Some(0), share: 0.25 };
        let nics = vec![v1::SeatNic { name: "n".into(), bus_id: "c".into() }];
        let state = v1::SeatState::Ended.into();
        let at = |seconds| Some(prost_types::Timestamp { seconds, nanos: 5 });
        let lease = v1::Lease {
            id: "i".into(),
            name: "a\n\u{202e}".into(),
            uid: 7,
            launcher: "l".into(),
            parent_lease_id: "p".into(),
            seats: vec![v1::Seat {
                rank: 2,
                gpus: vec![gpu],
                nics,
                cpus: "0-1".into(),
                state,
                processes: Vec::new(),
            }],
            requested_at: at(1),
            granted_at: at(2),
            ended_at: at(3),
        };
        assert_eq!(json::from_line(encode(&lease).as_bytes()), Some(lease));
    }
}
