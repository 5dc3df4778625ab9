//! Option values as people type them.

use std::time::Duration;

use gpubroker_proto::{
    LONGEST_TIME_LIMIT,
    v1::{Fraction, options::Amount},
};

/// A whole number, a decimal such as `0.25`, a fraction such as `1/3`, or `all`.
pub fn gpus(text: &str) -> Result<Amount, String> {
    let number = |digits: &str| digits.trim().parse::<u64>().ok();
    let text = text.trim();
    if text.eq_ignore_ascii_case("all") {
        return Ok(Amount::AllGpus(true));
    }
    let ratio = if let Some((numerator, denominator)) = text.split_once('/') {
        number(numerator).zip(number(denominator).filter(|&denominator| denominator > 0))
    } else {
        let (whole, decimals) = text.split_once('.').unwrap_or((text, ""));
        let decimals = decimals
            .get(..12)
            .filter(|_| number(&decimals.replace(char::is_numeric, "0")).is_some())
            .unwrap_or(decimals);
        number(&format!("{whole}{decimals}")).zip(10_u64.checked_pow(decimals.len() as u32))
    };
    match ratio {
        Some((numerator, denominator)) if numerator.is_multiple_of(denominator) => {
            Ok(Amount::Gpus((numerator / denominator).try_into().unwrap_or(u32::MAX)))
        }
        Some((numerator, denominator)) if numerator < denominator => {
            Ok(Amount::Fraction(Fraction { numerator, denominator }))
        }
        Some(_) => Err("a fraction must be below 1; ask for whole GPUs instead".to_owned()),
        None if text.contains([',', '-']) && !text.starts_with('-') => {
            Err("give a count, such as 2 or 0.25; to name particular GPUs, use --from".to_owned())
        }
        None => Err("give a whole number, or a fraction such as 0.25 or 1/3, or `all`".to_owned()),
    }
}

/// Every unit is binary, as it is for Slurm and on a GPU's data sheet.
pub fn gpu_memory(text: &str) -> Result<Amount, String> {
    let text = text.trim();
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok();
    let bytes =
        bytes.filter(|&bytes| bytes > 0 && text.ends_with(char::is_alphabetic) && !text.contains(','));
    bytes
        .map(Amount::GpuMemoryBytes)
        .ok_or_else(|| "give a size with its unit, such as 10G or 512MiB".to_owned())
}

pub fn ranks_per_gpu(text: &str) -> Result<Amount, String> {
    positive(text).map(Amount::RanksPerGpu)
}

pub fn positive(text: &str) -> Result<u32, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|&number| number > 0)
        .ok_or_else(|| "give a whole number from 1".to_owned())
}

/// A bare number is seconds, as for `timeout(1)`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration.ok_or_else(|| "give a time such as 30, 90s, 5m or 1h30m".to_owned())
}

pub fn priority(text: &str) -> Result<i32, String> {
    text.trim().parse().map_err(|_| "give a whole number, such as 10 or -1; higher goes first".to_owned())
}

/// `None` stands for "unlimited".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeLimit(pub Option<Duration>);

/// With units, or in one of Slurm's forms that nobody reads another way.
pub fn time_limit(text: &str) -> Result<TimeLimit, String> {
    // In lower case, so that 90M is minutes and not months.
    let text = text.trim().to_lowercase();
    if matches!(text.as_str(), "unlimited" | "infinite" | "none") {
        return Ok(TimeLimit(None));
    }
    let (days, clock) =
        text.split_once('-').map_or((None, text.as_str()), |(days, clock)| (Some(days), clock));
    let fields: Vec<&str> = clock.split(':').collect();
    let is_number =
        |field: &&str| field.parse::<f64>().is_ok_and(f64::is_normal) || field.parse() == Ok(0_u8);
    let limit = match (days, &fields[..]) {
        _ if !fields.iter().all(is_number) => humantime::parse_duration(&text).ok(),
        (None, ["0"]) => Some(Duration::ZERO),
        (None, [number]) => {
            return Err(format!(
                "that is ambiguous, since it could be seconds or minutes; give a unit, as in {number}s or {number}m"
            ));
        }
        (None, [first, second]) => {
            return Err(format!(
                "that is ambiguous; write {first}:{second}:00 for hours, or 0:{first}:{second} for minutes"
            ));
        }
        (_, [_, _, _, _, ..]) => None,
        _ => [days.unwrap_or("0")]
            .iter()
            .chain(&fields)
            .zip([86_400, 3600, 60, 1])
            .map(|(field, seconds)| Some(Duration::from_secs(seconds) * field.parse::<u32>().ok()?))
            .sum(),
    };
    match limit.ok_or("give a time such as 90m, 2:00:00 or 1-00:00:00")? {
        limit if limit.is_zero() || limit > LONGEST_TIME_LIMIT => {
            Err("give a time above zero and within 100 years, or `unlimited`".to_owned())
        }
        limit => Ok(TimeLimit(Some(limit))),
    }
}
