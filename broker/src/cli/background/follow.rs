//! `gpubroker logs`, and `wait` for jobs. Neither needs a broker.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    thread,
    time::{Duration, Instant},
};

use gpubroker_launcher_shim::{Failure, say};

use super::{directory::Directory, error::JobError, supervisor::describe_exit};

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct LogsArgs {
    /// The id that `gpubroker run --detach` printed. Any unique prefix will do
    id: String,
    /// Go on printing until the job ends
    #[arg(short, long)]
    follow: bool,
}

/// The inner error is stdout's.
pub fn logs(args: &LogsArgs) -> Result<io::Result<()>, JobError> {
    let job = Directory::find(&args.id)?;
    let (record, path) = (job.record()?, job.output_path());
    let unreadable = |source| JobError::CannotRead { id: job.id(), path: path.clone(), source };
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Err(unreadable(io::Error::other("--output named something that is no regular file")));
    }
    let (mut output, mut stdout) = (File::open(&path).map_err(unreadable)?, io::stdout().lock());
    let (mut chunk, start) = (vec![0; 64 << 10], Instant::now());
    loop {
        // First, so that the job's last words are read after its end.
        let is_last = !args.follow || record.read_final().map_err(|source| job.failed(source))?.is_some();
        let mut unread = unread_part(&mut output).map_err(unreadable)?;
        while let length @ 1.. = unread.read(&mut chunk).map_err(unreadable)? {
            if let Err(error) = stdout.write_all(&chunk[..length]).and_then(|()| stdout.flush()) {
                return Ok(Err(error));
            }
        }
        if is_last {
            return Ok(Ok(()));
        }
        pause(start);
    }
}

/// It grows with the wait, so that a short job's end is seen at once.
fn pause(start: Instant) {
    thread::sleep((start.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
}

/// Waits for them all, and fails with the status of the first that failed.
pub fn wait(ids: &[&str], timeout: Option<Duration>) -> Result<(), JobError> {
    let jobs = ids.iter().map(|id| Directory::find(id)).collect::<Result<Vec<_>, _>>()?;
    let (start, mut first_failure) = (Instant::now(), None);
    for job in jobs {
        let (id, record) = (job.id(), job.record()?);
        let facts = loop {
            if let Some(facts) = record.read_final().map_err(|source| job.failed(source))? {
                break facts;
            }
            if let Some(waited) = timeout.filter(|&timeout| start.elapsed() >= timeout) {
                return Err(JobError::StillRuns { id, waited });
            }
            pause(start);
        };
        let how = match facts.exit {
            Some(exit) if exit.status == 0 => continue,
            Some(exit) if facts.lease.is_none() => {
                format!("never started, and has status {}", describe_exit(exit))
            }
            Some(exit) => format!("ended with status {}", describe_exit(exit)),
            None => "has ended, but its status was lost, as in a reboot or on a full disk".to_owned(),
        };
        say(format_args!("job {id} {how}; see `gpubroker logs {id}`"));
        first_failure.get_or_insert(facts.exit.map_or(Failure::EXIT_CODE, |exit| exit.status as u8));
    }
    first_failure.map_or(Ok(()), |status| Err(JobError::Failed(status)))
}

/// Up to its present end, since a job may write faster than we print. A file that was emptied starts anew.
fn unread_part(output: &mut File) -> io::Result<io::Take<&mut File>> {
    let length = output.metadata()?.len();
    if output.stream_position()? > length {
        output.rewind()?;
    }
    let unread = length.saturating_sub(output.stream_position()?);
    Ok(output.take(unread))
}
