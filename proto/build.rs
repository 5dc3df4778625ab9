use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=gpubroker");
    let descriptors = protox::compile(
        ["gpubroker/v1/broker.proto", "gpubroker/v1/allocation.proto", "gpubroker/v1/direct.proto"],
        ["."],
    )?;
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("descriptors.bin"), descriptors.encode_to_vec())?;
    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names();
    tonic_prost_build::configure()
        .build_transport(false)
        .btree_map(".")
        .compile_fds_with_config(descriptors, config)?;
    Ok(())
}
