//! Readings of NVIDIA GPUs.

use nvml_wrapper::{Device, error::NvmlError};

use super::Reading;

pub fn read(device: &Device) -> Reading {
    match compute_pids(device) {
        Ok(pids) => Reading::Answered {
            pids,
            memory_used_bytes: device.memory_info().ok().map(|memory| memory.used),
            utilization_percent: device.utilization_rates().ok().map(|rates| rates.gpu),
        },
        Err(NvmlError::GpuLost | NvmlError::ResetRequired) => Reading::Lost,
        Err(_) => Reading::Unanswered,
    }
}

fn compute_pids(device: &Device) -> Result<Vec<u32>, NvmlError> {
    let mut processes = device.running_compute_processes()?;
    match device.mps_running_compute_processes() {
        Ok(clients) => processes.extend(clients),
        // A list that grew between two calls is not an empty one.
        Err(error @ (NvmlError::GpuLost | NvmlError::InsufficientSize(_))) => return Err(error),
        Err(_) => {}
    }
    let mut pids: Vec<u32> = processes.iter().map(|process| process.pid).collect();
    pids.sort_unstable();
    pids.dedup();
    Ok(pids)
}
