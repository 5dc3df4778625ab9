//! The `gpubroker.v1` gRPC API, generated from the `.proto` files beside this crate.

/// Messages, the client stub and the server trait.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("gpubroker.v1");
}

/// The API's encoded `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// The HTTP/2 connection window for both ends. `h2` drops a connection whose unread small messages
/// would fill half of it at 256 bytes each, and one connection may carry 20,000 waiters.
pub const CONNECTION_WINDOW: u32 = 32 << 20;

/// What a refusal's metadata says, beside its code and its words.
#[derive(Clone, Copy, Debug)]
pub enum Detail {
    /// Of a refused launch's ranks, all but one get this, so that one tells the user.
    Repeated,
    /// The launcher's variables do not say how many ranks are on the node.
    UnknownSize,
}

impl Detail {
    /// Sets it, if it applies.
    pub fn set_if(self, applies: bool, status: &mut tonic::Status) {
        if applies {
            status.metadata_mut().insert(self.key(), tonic::metadata::MetadataValue::from_static("1"));
        }
    }

    /// Whether it is set.
    pub fn is_in(self, status: &tonic::Status) -> bool {
        status.metadata().contains_key(self.key())
    }

    fn key(self) -> &'static str {
        match self {
            Self::Repeated => "gpubroker-repeated",
            Self::UnknownSize => "gpubroker-unknown-size",
        }
    }
}

/// The framing of `direct.proto`.
pub mod direct {
    /// It differs from HTTP/2's preface in its first byte.
    pub const PREFACE: &[u8] = b"gpubroker.v1\n";

    /// A message after its length.
    pub fn frame(message: &impl prost::Message) -> Vec<u8> {
        let body = message.encode_to_vec();
        [&(body.len() as u32).to_be_bytes()[..], &body].concat()
    }
}

/// The most that `Options.time_limit` may be: 100 years.
pub const LONGEST_TIME_LIMIT: std::time::Duration = std::time::Duration::from_secs(36_525 * 86_400);
