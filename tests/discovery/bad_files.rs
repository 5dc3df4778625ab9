//! Files that are refused, each with its cause and remedy.

use std::{fs, path::Path};

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::{common::*, files::sample};

#[track_caller]
fn assert_refused(path: &Path, expected: &str) {
    for result in [try_simulate(path, None), try_simulate("p4d", Some(path))] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(expected) && message.contains(path.to_str().unwrap()), "{message}");
        assert!(message.contains("; ") && !message.contains(char::is_control), "{message:?}");
    }
}

fn nccl_with_gpus(count: usize) -> String {
    let gpus = (0..count).map(|domain| format!(r#"<pci busid="{domain:04x}:01:00.0" class="0x030200"/>"#));
    format!("<system><cpu>{}</cpu></system>", gpus.collect::<String>())
}

#[test]
fn what_is_no_regular_file_is_refused_without_waiting() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    mknodat(CWD, &pipe, FileType::Fifo, Mode::RWXU, 0).unwrap();
    for path in [folder.path(), &pipe, Path::new("/dev/zero")] {
        assert_refused(path, "regular file");
    }
    assert_refused(&folder.path().join("absent.xml"), "file");
}

#[test]
fn what_is_no_topology_is_refused() {
    let good = fs::read(sample("hwloc-2")).unwrap();
    for bytes in
        [&b""[..], b"Machine (252GB total)", b"\x7fELF\x02\0\xff", b"<a \x1b[2J>", &good[..good.len() / 2]]
    {
        assert_refused(&file_with(bytes), "not XML");
    }
    let entity = r#"<!DOCTYPE system [<!ENTITY a "aaaa">]><system><cpu>&a;</cpu></system>"#;
    for text in ["<html/>", "<topology/>", "<system/>", entity] {
        assert_refused(&file_with(text), "neither hwloc's nor NCCL's");
    }
}

#[test]
fn a_damaged_device_is_an_error_and_not_a_missing_gpu() {
    let text = fs::read_to_string(sample("hwloc-1")).unwrap();
    assert_refused(
        &file_with(text.replace("0007:00:02.0", "0007-00")),
        "line 14 has a missing or malformed `pci_busid`",
    );
    assert_refused(&file_with(text.replace("0302 [10de", "0302 [nope")), "`pci_type`");
}

#[test]
fn limits_are_named() {
    let huge = file_with("");
    fs::File::create(&huge).unwrap().set_len(1 << 40).unwrap();
    assert_refused(&huge, "16 MiB");
    let deep = format!("<topology>{}{}</topology>", "<object>".repeat(100_000), "</object>".repeat(100_000));
    assert_refused(&file_with(deep), "64 levels");
    let attributes: String = (0..100_000).map(|number| format!(" a{number}=''")).collect();
    assert_refused(&file_with(format!("<system{attributes}/>")), "256 attributes");
    assert_refused(&file_with(nccl_with_gpus(10_000)), "8192 PCI functions");

    assert_eq!(simulate(file_with(nccl_with_gpus(256))).gpus.len(), 256);
    let message = try_simulate(file_with(nccl_with_gpus(257)), None).unwrap_err().to_string();
    assert!(message.contains("257 GPUs and the limit is 256"), "{message}");
}

#[test]
fn a_file_for_another_machine_corrects_nothing_and_says_so() {
    let message = try_simulate("frontier", Some(sample("nccl").as_ref())).unwrap_err().to_string();
    assert!(message.contains("names none of this node's GPUs"), "{message}");
}

#[test]
fn a_file_with_only_locality_cannot_be_simulated() {
    let file = file_with(r#"<system><cpu numaid="0"><pci busid="0000:00:16.0"/></cpu></system>"#);
    assert!(try_simulate(&file, None).unwrap_err().to_string().contains("--topology"));
}

#[test]
fn no_lost_line_or_extreme_number_causes_a_panic() {
    for name in ["hwloc-1", "hwloc-2", "hwloc-3", "nccl"] {
        let text = fs::read_to_string(sample(name)).unwrap();
        let without_lines = text.lines().map(|line| text.replacen(line, "", 1));
        let values = text.split('"').skip(1).step_by(2).map(|value| format!("\"{value}\""));
        let extremes = values
            .flat_map(|value| ["\"\"", "\"4294967295\"", "\"-1\""].map(|new| text.replace(&value, new)));
        for variant in without_lines.chain(extremes) {
            match try_simulate(file_with(variant), None) {
                Ok(node) => assert!(gpubroker_broker::cli::topo_view::render(&node, "", 80).contains("GPU")),
                Err(error) => assert!(error.to_string().contains("; ")),
            }
        }
    }
}
