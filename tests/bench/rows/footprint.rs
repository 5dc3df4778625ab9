//! What the broker takes from the node: memory, disk and idle CPU time.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs,
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use tokio::task::{JoinSet, LocalSet};

use crate::{
    Result,
    bench::Bench,
    peers::{Broker, Connection, GPUS, runtime},
    process::Running,
    report::{Bound, Verdict, table},
    stamp::Stamps,
};

/// After its start or its last request, before a broker counts as idle.
const SETTLE: Duration = Duration::from_secs(1);
/// Leases between two looks. History fills and turns over in a few thousand.
const STEP: usize = 200;
const INTERVALS: usize = 10;
/// In MB, nearly two files of 4 MiB. Until then the disk is meant to fill.
const FULL_HISTORY: f64 = 8.0;
/// What still counts as no growth: allocators and the store work in chunks.
const NO_GROWTH: Bound = Bound::AtMost(1.05);

/// In MB.
#[derive(Clone, Copy, Default)]
struct Size {
    resident: f64,
    disk: f64,
    history: f64,
}

pub fn memory(bench: &Bench) -> Result<Vec<Verdict>> {
    let broker = Broker::start(bench)?;
    let process = broker.process()?;
    let look = || -> Result<Size> {
        let dir = broker.dir();
        Ok(Size {
            resident: resident(&process)?,
            disk: on_disk(&dir, "")?,
            history: on_disk(&dir, "history")?,
        })
    };
    sleep(SETTLE);
    let idle = look()?;

    let steps = bench.scaled(100_000 / STEP / INTERVALS);
    let mut peaks = [Size::default(); INTERVALS];
    let runtime = runtime()?;
    let connection = runtime.block_on(Connection::open(&broker))?;
    let start = Instant::now();
    for peak in &mut peaks {
        for _ in 0..steps {
            LocalSet::new().block_on(&runtime, take_leases(&connection))?;
            *peak = peak.max(look()?);
        }
    }

    let line = |name: String, size: &Size| {
        [name]
            .into_iter()
            .chain([size.resident, size.disk, size.history].map(|mb| format!("{mb:.2}")))
            .collect()
    };
    let intervals =
        (1..).zip(&peaks).map(|(n, peak)| line(format!("Peak up to lease {}", n * steps * STEP), peak));
    let header = ["", "Resident, MB", "On disk, MB", "Of which history, MB"];
    table(&header, [line("Idle".to_owned(), &idle)].into_iter().chain(intervals));
    println!("\nEach peak is that of its own interval. The leases took {:.0?}.", start.elapsed());

    let peak_of = |half: &[Size]| half.iter().copied().fold(Size::default(), Size::max);
    let (early, late) = (peak_of(&peaks[..INTERVALS / 2]), peak_of(&peaks[INTERVALS / 2..]));
    let disk_growth = (early.history > FULL_HISTORY).then_some(late.disk / early.disk);
    let unit = "times the first half's";
    Ok(vec![
        Verdict::new("Resident size, idle", Some(idle.resident), Bound::AtMost(15.0), "MB"),
        Verdict::new(
            "Peak resident size, second half",
            Some(late.resident / early.resident),
            NO_GROWTH,
            unit,
        ),
        Verdict::new("Peak size on disk, second half", disk_growth, NO_GROWTH, unit),
    ])
}

async fn take_leases(connection: &Connection) -> Result<()> {
    let mut workers = JoinSet::new();
    for connection in std::iter::repeat_n(connection.clone(), GPUS) {
        workers.spawn_local(async move {
            for _ in 0..STEP / GPUS {
                connection.acquire_and_release().await?;
            }
            Ok(())
        });
    }
    workers.join_all().await.into_iter().collect()
}

impl Size {
    fn max(self, other: Self) -> Self {
        Self {
            resident: self.resident.max(other.resident),
            disk: self.disk.max(other.disk),
            history: self.history.max(other.history),
        }
    }
}

fn resident(process: &Path) -> Result<f64> {
    let status = fs::read_to_string(process.join("status"))?;
    let field = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(field.ok_or("the broker has ended")?.trim().parse::<f64>()? * 1024.0 / 1e6)
}

/// The blocks of all files under a folder whose names start with `prefix`.
fn on_disk(dir: &Path, prefix: &str) -> Result<f64> {
    let mut total = 0.0;
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        total += match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => on_disk(&entry.path(), prefix)?,
            Ok(_) if !entry.file_name().to_string_lossy().starts_with(prefix) => 0.0,
            Ok(metadata) => metadata.blocks() as f64 * 512.0 / 1e6,
            // The broker has just renamed or removed it.
            Err(error) if error.kind() == ErrorKind::NotFound => 0.0,
            Err(error) => return Err(error.into()),
        };
    }
    Ok(total)
}

pub fn idle(bench: &Bench) -> Result<Vec<Verdict>> {
    let (empty, full, stamps) = (Broker::start(bench)?, Broker::start(bench)?, Stamps::new(bench)?);
    let hold =
        |_| Ok((Running::start(full.command("gpubroker-shim")?.args(&stamps.command))?, stamps.next()?));
    let _holders = (0..GPUS).map(hold).collect::<Result<Vec<_>>>()?;
    let mut cases = [
        ("Idle broker with no lease", empty.process()?, CpuTime::default()),
        ("Idle broker with 8 running jobs", full.process()?, CpuTime::default()),
    ];
    sleep(SETTLE);

    let mut read =
        || cases.iter_mut().map(|(_, process, time)| time.read(process)).collect::<Result<Vec<_>>>();
    let (start, before) = (Instant::now(), read()?);
    while start.elapsed() < Duration::from_secs(15).mul_f64(bench.scale) {
        sleep(Duration::from_millis(100));
        read()?;
    }
    let (after, seconds) = (read()?, start.elapsed().as_secs_f64());

    let (mut lines, mut verdicts) = (Vec::new(), Vec::new());
    for (((name, ..), before), after) in cases.iter().zip(before).zip(after) {
        let used = (after - before).as_secs_f64();
        let percent = used / seconds * 100.0;
        lines.push(vec![name.to_string(), format!("{:.3}", used * 1e3), format!("{percent:.4}")]);
        verdicts.push(Verdict::new(name, Some(percent), Bound::Under(0.1), "% of a core"));
    }
    table(&["", &format!("CPU time in {seconds:.0} s, ms"), "Share of a core, %"], lines);
    Ok(verdicts)
}

/// Each thread's nanoseconds on a CPU when it was last seen, so that one that ends still counts.
#[derive(Default)]
struct CpuTime(HashMap<OsString, u64>);

impl CpuTime {
    fn read(&mut self, process: &Path) -> Result<Duration> {
        for thread in fs::read_dir(process.join("task"))?.flatten() {
            if let Ok(line) = fs::read_to_string(thread.path().join("schedstat")) {
                self.0.insert(thread.file_name(), line.split(' ').next().unwrap_or_default().parse()?);
            }
        }
        match self.0.values().sum() {
            0 => Err("this kernel keeps no schedstat".into()),
            nanoseconds => Ok(Duration::from_nanos(nanoseconds)),
        }
    }
}
