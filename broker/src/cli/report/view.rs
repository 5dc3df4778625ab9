//! The report for people.

use std::time::Duration;

use super::summary::{Figures, Summary};
use crate::{
    cli::{
        table::{Screen, Sheet},
        timeline::local_time,
    },
    text,
};

/// `--json` and `--csv` list all.
const NAMES: usize = 20;
const NAMED_USERS: usize = 3;
const UNKNOWN: &str = "unknown";
const COLUMNS: [(&str, u8); 7] =
    [("HELD", 0), ("SHARE", 2), ("USED", 0), ("UTIL", 1), ("STARTED", 3), ("MEAN WAIT", 1), ("MAX WAIT", 4)];

pub(super) fn render(summary: &Summary, screen: Screen) -> String {
    if summary.by_user.is_empty() {
        return "no GPU was held in that time\n".to_owned();
    }
    let sheet = |first, last: &[_]| Sheet::new(&[&[(first, 0)], &COLUMNS[..], last].concat());
    let (mut users, mut names) = (sheet("USER", &[]), sheet("NAME", &[("USERS", 5)]));
    summary.by_user.iter().for_each(|row| users.row(cells(screen.label(&row.user), &row.figures)));
    users.row(cells("(all)".to_owned(), &summary.total));
    for row in summary.by_name.iter().take(NAMES) {
        let users = text::abridge(row.users.iter(), NAMED_USERS);
        names.row(cells(screen.label(&row.name), &row.figures).into_iter().chain([users]));
        names.name_last_row(0, &row.name);
    }
    let more = match summary.by_name.len().saturating_sub(NAMES) {
        0 => String::new(),
        more => format!("and {more} more, which --csv lists\n"),
    };
    format!(
        "{}\n{}\n{}{more}",
        screen.paragraph(&headline(summary)),
        users.render(screen),
        names.render(screen)
    )
}

fn headline(summary: &Summary) -> String {
    let [since, until] = [summary.span.start, summary.span.end].map(|time| local_time(time, "%F %R"));
    let coverage = match summary.total.measured_gpu_hours / summary.total.held_gpu_hours * 100.0 {
        _ if summary.total.used_gpu_hours.is_none() => " No driver gave readings of use.".to_owned(),
        percent @ ..95.0 => format!(" USED covers only the {percent:.0}% of HELD that has readings."),
        _ => String::new(),
    };
    let (place, gpus) = (summary.place(), text::count(summary.gpus, "GPU"));
    format!("{place}: {gpus}, from {since} to {until}. HELD and USED are GPU-hours.{coverage}")
}

fn cells(name: String, figures: &Figures) -> [String; 8] {
    let hours = |hours: f64| format!("{hours:.*}", if hours < 10.0 { 2 } else { 1 });
    let percent = |percent: f64| format!("{percent:.0}%");
    let wait = |seconds: Option<f64>| {
        let wait = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.round()).ok());
        wait.map_or("-".to_owned(), text::duration)
    };
    [
        name,
        hours(figures.held_gpu_hours),
        percent(figures.held_percent),
        figures.used_gpu_hours.map_or(UNKNOWN.to_owned(), hours),
        figures.utilization_percent.map_or(UNKNOWN.to_owned(), percent),
        figures.started.to_string(),
        wait(figures.mean_wait_seconds),
        wait(figures.longest_wait_seconds),
    ]
}
