//! The launchers that start the agents.

use std::{
    io::{self, BufRead, BufReader},
    process::{Child, Stdio},
    thread,
    time::{Duration, Instant},
};

use crate::cli::launch::{child, launcher::Line};

const LAUNCHERS_END_WITHIN: Duration = Duration::from_secs(2);

/// The launchers get SIGTERM when the keeper exits.
#[derive(Default)]
pub(super) struct Agents {
    launchers: Vec<Child>,
    /// Whether the agents are their tasks for as long as they live.
    pub stay: bool,
}

impl Agents {
    /// `hear` gets each line of the launcher's output, and `None` at its end.
    pub fn start(
        &mut self,
        mut line: Line,
        hear: impl Fn(Option<String>) + Send + 'static,
    ) -> Result<(), String> {
        let (output, input) = io::pipe().map_err(|error| error.to_string())?;
        let errors = input.try_clone().map_err(|error| error.to_string())?;
        // Its input stays open, since Hydra can die of an early end there.
        child::end_with_us(line.command.stdin(Stdio::piped()).stdout(input).stderr(errors));
        self.launchers.push(line.spawn().map_err(|error| error.to_string())?);
        thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                hear(Some(String::from_utf8_lossy(&line).into_owned()));
            }
            hear(None);
        });
        Ok(())
    }

    pub fn have_ended(&mut self) -> bool {
        !self.has_launcher() && self.stay
    }

    /// Gives them a moment to end by themselves, so that Slurm records no cancelled step.
    pub fn finish(&mut self) {
        let deadline = Instant::now() + LAUNCHERS_END_WITHIN;
        while self.has_launcher() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn has_launcher(&mut self) -> bool {
        self.launchers.retain_mut(|launcher| matches!(launcher.try_wait(), Ok(None)));
        !self.launchers.is_empty()
    }
}
