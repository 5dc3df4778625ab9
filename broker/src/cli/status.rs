//! `gpubroker status`, once or live.

use std::time::Duration;

use gpubroker_client::{Client, Location};
use gpubroker_launcher_shim::block_on;
use tokio::time::{sleep, timeout};

use super::{CliError, all_nodes, print, status_view, table::Screen};
use crate::view::json;

/// A terminal is redrawn this often for the clocks and the load, and at once after an event.
const REDRAW_EVERY: Duration = Duration::from_secs(1);
/// A burst of events makes one redraw.
const SETTLE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print JSON. With --watch, print one line for each change
    #[arg(long)]
    json: bool,
    /// Keep the view up to date, until Ctrl-C
    #[arg(short, long, conflicts_with = "all_nodes")]
    watch: bool,
    #[command(flatten)]
    nodes: all_nodes::Args,
}

pub(super) fn run(args: &Args, location: Location) -> Result<(), CliError> {
    if args.nodes.all_nodes {
        return all_nodes::status(&args.nodes, location, args.json);
    }
    block_on(async {
        let client = Client::at(location.clone())?;
        if args.watch {
            return watch(&client, args.json).await;
        }
        let status = client.status().await?;
        if args.json {
            return print(&json::to_pretty(&status));
        }
        let screen = Screen::of_stdout();
        let pointer =
            all_nodes::count_waiting(&location, &status).await.filter(|&jobs| jobs > 0).map(|jobs| {
                let line =
                    format!("The allocation's queue has {jobs} waiting; see `gpubroker status --all-nodes`");
                format!("\n{}", screen.paragraph(&line))
            });
        print(&(status_view::render(&status, screen) + &pointer.unwrap_or_default()))
    })?
}

/// Only a broker that never answered is an error: one that goes away is waited for.
async fn watch(client: &Client, as_json: bool) -> Result<(), CliError> {
    // A fresh subscription for each view skips the events that the view already shows.
    let look = async || Ok::<_, gpubroker_client::Error>((client.watch().await?, client.status().await?));
    let mut seen = Ok(look().await?);
    loop {
        let screen = Screen::of_stdout();
        // The last line is the cursor's.
        let lines = screen.height.filter(|_| !as_json).map(|height| usize::from(height.max(2) - 1));
        match (seen, lines) {
            (Ok((mut events, status)), Some(lines)) => {
                print(&frame(&status_view::render_within(&status, screen, lines), lines))?;
                timeout(REDRAW_EVERY, events.message()).await.ok();
            }
            (Ok((mut events, status)), None) => {
                print(&if as_json {
                    json::to_line(&status)
                } else {
                    status_view::render(&status, screen) + "\n"
                })?;
                events.message().await.ok();
            }
            (Err(error), _) => {
                let notice = format!("waiting for the broker: {error}");
                match lines {
                    Some(lines) => print(&frame(&screen.paragraph(&notice), lines))?,
                    None => gpubroker_launcher_shim::say(notice),
                }
                sleep(REDRAW_EVERY).await;
            }
        }
        sleep(SETTLE).await;
        seen = look().await;
    }
}

/// Overwrites the screen in place. It changes no terminal mode, so Ctrl-C leaves nothing to undo.
fn frame(view: &str, room: usize) -> String {
    const HOME: &str = "\x1b[H";
    const CLEAR_LINE: &str = "\x1b[2K";
    const CLEAR_BELOW: &str = "\x1b[J";
    let mut lines: Vec<String> = view.lines().map(str::to_owned).collect();
    if lines.len() > room {
        let hidden = lines.split_off(room - 1).len();
        lines.push(format!("({hidden} more lines)"));
    }
    let lines: String = lines.iter().map(|line| format!("{CLEAR_LINE}{line}\n")).collect();
    format!("{HOME}{lines}{CLEAR_BELOW}")
}
