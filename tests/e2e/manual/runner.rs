//! Runs one block of the manual, in a fresh directory and on a fresh simulated node.
//!
//! | Language | It passes if |
//! |---|---|
//! | `sh` | Every command succeeds, in the background too |
//! | `console` | The same for the lines that start with `$ `, and they print the other lines |
//! | `python` | The script succeeds |

use std::fs;

use super::markdown::Block;
use crate::{allocations::Cluster, support::*};

/// Makes the programs and files that the examples use.
const STAND_INS: &str = include_str!("stand_ins.sh");
const PRELUDE: &str = include_str!("prelude.sh");

/// Replaces what differs between runs: ids, pids, times, the host, the user, and so the columns' widths.
const MASK: &str = r#"sed -E "s/\b[0-9a-f]{12}\b/ID/g; s/\b(pid|sleep) [0-9]+/\1 N/g; s/\b[0-9]+s\b/TIME/g
    s/^\S+ \(simulated/(simulated/; s/\b(user1|$(id -un))\b/USER/g; s/ +/ /g""#;

#[derive(Clone, Copy)]
pub enum Setting {
    OneNode,
    /// On the first of two hosts that reach each other by `ssh`.
    TwoNodes,
    /// As a batch job of a Slurm on two such hosts.
    Slurm,
}

/// The error has what the block printed.
pub fn run(block: &Block, setting: Setting) -> Result<(), String> {
    let outcome = match setting {
        Setting::OneNode => {
            let mut host = Host::simulating("p4d");
            prepare(&mut host, block);
            // Jobs that the block left in the background end with it.
            let outcome = host.run("bash block; code=$?; gpubroker cancel --mine > /dev/null; exit $code");
            if outcome.status.success() && block.language == "console" {
                return compare(&host, block, &outcome.stdout);
            }
            outcome
        }
        Setting::TwoNodes => on_two_nodes(block, "bash block"),
        Setting::Slurm => {
            on_two_nodes(block, "TEST_SLURM_NODES=2 with-slurm 4 'sbatch --wait -o out block || ! cat out'")
        }
    };
    if outcome.status.success() { Ok(()) } else { Err(outcome.stdout + &outcome.stderr) }
}

fn on_two_nodes(block: &Block, line: &str) -> Outcome {
    let mut cluster = Cluster::without_brokers(2);
    prepare(&mut cluster.host, block);
    let network = "export OMPI_MCA_oob_tcp_if_include=eth0 OMPI_MCA_rtc=^hwloc";
    cluster.on(1, &format!("{network}; {line}")).finish()
}

/// Writes the block as the bash script `block`.
fn prepare(host: &mut Host, block: &Block) {
    host.set("PYTHONPATH", python_package(host));
    // The examples are for nodes with more cores than a test machine has.
    host.set("OMPI_MCA_rmaps_base_oversubscribe", "1");
    host.set("REPOSITORY", repository());
    host.run(STAND_INS).ok();
    // The host ends brokers in its folders whose names start like this.
    let text = block.text.replace("/var/tmp/", "$TEST_DIR/private-");
    let commands = match block.language.as_str() {
        "python" => {
            fs::write(host.path("block.py"), text).unwrap();
            "python block.py".to_owned()
        }
        "console" => text.lines().filter_map(|line| line.strip_prefix("$ ")).map(as_typed).collect(),
        _ => text + "wait\n",
    };
    let directives = Vec::from_iter(commands.lines().filter(|line| line.starts_with("#SBATCH"))).join("\n");
    fs::write(host.path("block"), format!("#!/bin/bash\n{directives}\n{PRELUDE}\n{commands}")).unwrap();
}

/// By the time a person has typed the next line, the broker has heard from a job in the background.
fn as_typed(line: &str) -> String {
    if line.ends_with('&') {
        format!("before=$(headline)\n{line}\nuntil_heard $! \"$before\"\n")
    } else {
        format!("{line}\n")
    }
}

fn compare(host: &Host, block: &Block, printed: &str) -> Result<(), String> {
    let masked = |text: &str| {
        fs::write(host.path("output"), text).unwrap();
        host.run(&format!("{MASK} output")).ok().to_owned()
    };
    let shown = Vec::from_iter(block.text.lines().filter(|line| !line.starts_with("$ "))).join("\n");
    if masked(&shown) == masked(printed) { Ok(()) } else { Err(format!("it now prints this:\n{printed}")) }
}
