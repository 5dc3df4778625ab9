//! The brokers of an allocation's other nodes, over mutual TLS.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{
        self, ClientConfig, RootCertStore, ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
        server::WebPkiClientVerifier,
    },
};
use tonic::transport::Channel;

use crate::{Client, ConnectError, client::endpoint};

/// The names in an allocation's directory.
#[allow(missing_docs)]
pub mod files {
    /// Holds the three PEM files, and only its owner can read it.
    pub const CREDENTIALS: &str = "credentials";
    pub const AUTHORITY: &str = "ca.pem";
    pub const CERTIFICATE: &str = "cert.pem";
    pub const KEY: &str = "key.pem";
    /// Holds a [`crate::NodeEntry`] as JSON under each node's name.
    pub const NODES: &str = "nodes";
    /// A link whose target is a node's name.
    pub const SEQUENCER: &str = "sequencer";
    /// The name in the certificate, whichever node shows it.
    pub const TLS_NAME: &str = "gpubroker";
}

const CONNECT_WITHIN: Duration = Duration::from_secs(4);
const PING_EVERY: Duration = Duration::from_secs(5);
const LARGEST_ENTRY_BYTES: u64 = 4096;

/// The directory that was given to `gpubroker serve --allocation`.
#[derive(Clone, Debug)]
pub struct Allocation {
    dir: PathBuf,
    tls: Arc<ClientConfig>,
}

/// Where a node's broker listens.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeEntry {
    /// The node's name, which tells the entry from a copy of it.
    pub name: Option<String>,
    /// A name or an address.
    pub host: String,
    /// It changes when the broker restarts.
    pub port: u16,
    /// How many nodes the allocation has, if the launcher said.
    pub nodes: Option<u32>,
}

/// The directory cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot use {}: {cause}; name the directory that was given to `gpubroker serve --allocation`", path.display())]
pub struct AllocationError {
    path: PathBuf,
    cause: String,
}

struct Credentials {
    authority: Arc<RootCertStore>,
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Allocation {
    /// Reads its credentials, which must be the user's own and private.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, AllocationError> {
        let dir = std::path::absolute(&dir).map_err(at(dir.as_ref()))?;
        let Credentials { authority, chain, key } = Credentials::read(&dir)?;
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let mut tls = builder
            .and_then(|builder| builder.with_root_certificates(authority).with_client_auth_cert(chain, key))
            .map_err(at(&dir))?;
        tls.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self { dir, tls: Arc::new(tls) })
    }

    /// The names of the nodes whose brokers have started, sorted. Other files in their folder are ignored.
    pub fn nodes(&self) -> Result<Vec<String>, AllocationError> {
        let folder = self.dir.join(files::NODES);
        let entries = fs::read_dir(&folder).map_err(at(&folder))?;
        let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let mut names = Vec::from_iter(names.filter(|name| is_an_entry(&folder, name)));
        names.sort();
        Ok(names)
    }

    /// A client for one node. Its leases are bound to a stream or a time to live, never to a pid.
    pub fn client(&self, node: &str) -> Client {
        Client::over(self.channel(node), None)
    }

    /// What one node wrote about itself.
    pub fn entry(&self, node: &str) -> Result<NodeEntry, AllocationError> {
        let path = self.dir.join(files::NODES).join(node);
        serde_json::from_slice(&fs::read(&path).map_err(at(&path))?).map_err(at(&path))
    }

    /// The name of the node that orders launches.
    pub fn sequencer(&self) -> Result<String, AllocationError> {
        let path = self.dir.join(files::SEQUENCER);
        Ok(fs::read_link(&path).map_err(at(&path))?.to_string_lossy().into_owned())
    }

    /// A connection that is made on first use, and that notices a silent peer.
    pub fn channel(&self, node: &str) -> Channel {
        let (allocation, node) = (self.clone(), node.to_owned());
        let connector = tower::service_fn(move |_| {
            let (allocation, node) = (allocation.clone(), node.clone());
            async move {
                let outcome = tokio::time::timeout(CONNECT_WITHIN, allocation.connect(node.clone())).await;
                let stream = outcome.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
                stream
                    .map(TokioIo::new)
                    .map_err(|error| ConnectError::NoNode { node, cause: error.to_string() })
            }
        });
        endpoint()
            .http2_keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_EVERY)
            .connect_with_connector_lazy(connector)
    }

    /// Whether the node's broker neither answers nor is known to have ended: it is frozen, or cut off.
    pub async fn is_silent(&self, node: &str) -> bool {
        use io::ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut};
        match tokio::time::timeout(CONNECT_WITHIN, self.clone().connect(node.to_owned())).await {
            Ok(Ok(_)) => false,
            Ok(Err(error)) => matches!(error.kind(), HostUnreachable | NetworkUnreachable | TimedOut),
            Err(_) => true,
        }
    }

    /// For a broker: accepts only clients with this allocation's certificate.
    pub fn server_tls(&self) -> Result<Arc<ServerConfig>, AllocationError> {
        let Credentials { authority, chain, key } = Credentials::read(&self.dir)?;
        let verifier = WebPkiClientVerifier::builder_with_provider(authority, provider())
            .build()
            .map_err(at(&self.dir))?;
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let mut tls = builder
            .and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key))
            .map_err(at(&self.dir))?;
        tls.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(tls))
    }

    async fn connect(self, node: String) -> io::Result<TlsStream<TcpStream>> {
        let connector = TlsConnector::from(Arc::clone(&self.tls));
        // Read afresh, since a restarted broker has a new port.
        let entry = tokio::task::spawn_blocking(move || self.entry(&node))
            .await?
            .map_err(|error| io::Error::other(error.cause))?;
        let stream = TcpStream::connect((entry.host, entry.port)).await?;
        stream.set_nodelay(true)?;
        connector.connect(ServerName::try_from(files::TLS_NAME).map_err(io::Error::other)?, stream).await
    }
}

impl Credentials {
    fn read(dir: &Path) -> Result<Self, AllocationError> {
        let folder = dir.join(files::CREDENTIALS);
        let metadata = fs::metadata(&folder).map_err(at(&folder))?;
        if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o077 != 0 {
            return Err(at(&folder)("it must be yours, and closed to other users"));
        }
        let certificate = |name| CertificateDer::from_pem_file(folder.join(name)).map_err(at(&folder));
        let mut authority = RootCertStore::empty();
        authority.add(certificate(files::AUTHORITY)?).map_err(at(&folder))?;
        let key = PrivateKeyDer::from_pem_file(folder.join(files::KEY)).map_err(at(&folder))?;
        Ok(Self { authority: Arc::new(authority), chain: vec![certificate(files::CERTIFICATE)?], key })
    }
}

/// A file that cannot be read counts, so that the failure is reported for its node.
fn is_an_entry(folder: &Path, name: &str) -> bool {
    let path = folder.join(name);
    let check = || {
        let file = fs::metadata(&path)?;
        let is_its_own = |entry: NodeEntry| entry.name.is_none_or(|own| own == name);
        let is_small = file.is_file() && file.len() <= LARGEST_ENTRY_BYTES;
        Ok(is_small && serde_json::from_slice(&fs::read(&path)?).is_ok_and(is_its_own))
    };
    check().unwrap_or_else(|error: io::Error| error.kind() != io::ErrorKind::NotFound)
}

#[allow(deprecated, reason = "the post-quantum provider is a large C build, and these keys last for one job")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    use rustls::crypto::ring::{default_provider, kx_group};
    // The default starts with P-384, which costs each job's connection over a millisecond.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(rustls::crypto::CryptoProvider { kx_groups, ..default_provider() })
}

fn at<E: ToString>(path: &Path) -> impl FnOnce(E) -> AllocationError + '_ {
    |error| AllocationError { path: path.to_owned(), cause: error.to_string() }
}
