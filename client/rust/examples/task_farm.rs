//! A small engine: runs each shell command on a GPU of its own, as many at once as there are GPUs.
//!
//! `cargo run -p gpubroker-client --example task_farm -- './simulate 1' './simulate 2'`

use std::{env, error::Error, process::Command};

use gpubroker_client::{Client, Request};
use tokio::task::{JoinSet, spawn_blocking};

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let client = Client::new()?;
    let tasks: JoinSet<_> = env::args().skip(1).map(|line| run(client.clone(), line)).collect();
    tasks.join_all().await.into_iter().collect()
}

async fn run(client: Client, line: String) -> Outcome {
    let lease = client
        .acquire_reporting(Request::gpus(1).name("task farm"), |waiting| {
            eprintln!("{line:?} is number {} in the queue: {}", waiting.position, waiting.reason);
        })
        .await?;
    let mut task = lease.apply_to(Command::new("sh").args(["-c", &line])).spawn()?;
    let status = spawn_blocking(move || task.wait()).await??;
    lease.release().await?;
    if status.success() { Ok(()) } else { Err(format!("{line:?} failed: {status}").into()) }
}
