//! What `hold` recorded about one process.

use std::collections::BTreeMap;

/// Its environment, and `PID` and `AFFINITY`.
#[derive(Clone, Debug)]
pub struct Seat(BTreeMap<String, String>);

const RANK_VARIABLES: &[&str] =
    &["TEST_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"];

impl Seat {
    pub(super) fn parse(record: &str) -> Self {
        Self(
            record
                .lines()
                .filter_map(|line| line.split_once('='))
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    /// `"unset"` for a variable that is not set.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("unset", String::as_str)
    }

    pub fn gpus(&self) -> &str {
        self.get("GPUBROKER_LEASE_GPUS")
    }

    pub fn lease(&self) -> &str {
        self.get("GPUBROKER_LEASE")
    }

    pub fn pid(&self) -> u32 {
        self.get("PID").parse().unwrap()
    }

    /// By rank, then by GPU.
    pub(super) fn order(&self) -> (Option<u32>, String) {
        (RANK_VARIABLES.iter().find_map(|name| self.get(name).parse().ok()), self.gpus().to_owned())
    }
}

/// One variable of each seat.
pub fn column<'a>(seats: &'a [Seat], name: &str) -> Vec<&'a str> {
    seats.iter().map(|seat| seat.get(name)).collect()
}
