//! Measures gpubroker beside its peers, and prints Markdown. `scripts/bench` prepares and runs it.

mod bench;
#[path = "../support/fake_nvml.rs"]
mod fake_nvml;
mod peers;
mod process;
mod report;
mod rows;
mod sampling;
mod stamp;
#[path = "../support/sysfs_tree.rs"]
mod sysfs_tree;

use std::{env, process::ExitCode, time::Instant};

use bench::Bench;
use report::Verdict;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    match measure(&env::args().skip(1).collect::<Vec<_>>()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("bench: {error}");
            ExitCode::FAILURE
        }
    }
}

/// False if a row could not be measured. A missed target is a result, and no failure.
fn measure(names: &[String]) -> Result<bool> {
    let bench = Bench::from_environment()?;
    let rows = rows::named(names)?;
    report::heading(&bench)?;
    let mut verdicts = Vec::new();
    let mut is_complete = true;
    for row in rows {
        println!("\n## {} (`{}`)\n", row.title, row.name);
        let start = Instant::now();
        match row.run(&bench) {
            Ok(more) => verdicts.extend(more),
            Err(error) => {
                println!("This row failed: {error}");
                verdicts.push(Verdict::failed(row.title));
                is_complete = false;
            }
        }
        eprintln!("bench: {} took {:.0} s", row.name, start.elapsed().as_secs_f64());
    }
    report::verdicts(&verdicts);
    Ok(is_complete)
}
