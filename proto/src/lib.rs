//! The `gpubroker.v1` gRPC API, generated from the `.proto` files beside this crate.

/// Messages, the client stub and the server trait.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("gpubroker.v1");
}

/// The API's encoded `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
