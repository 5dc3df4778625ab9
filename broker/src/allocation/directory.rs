//! Writing the shared directory. Every file appears by a rename or a link, so no node reads half of
//! one, and the first node to try wins.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink},
    path::{Path, PathBuf},
};

use gpubroker_client::{Allocation, NodeEntry, allocation_files as files, stable_hash};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
};

use super::{JoinError, Membership};
use crate::text;

const JOB: &str = "job";
/// Holds a link under each node's name, whose target says which broker has that name.
const NAMES: &str = "names";

pub(super) fn prepare(membership: &Membership, socket: &Path) -> Result<Allocation, JoinError> {
    let dir = &membership.dir;
    let credentials = dir.join(files::CREDENTIALS);
    let job = membership.job.as_deref().unwrap_or_default();
    private_dir(&dir.join(files::NODES)).map_err(in_dir(dir))?;
    if !credentials.exists() {
        let draft = dir.join(draft_name());
        let contents = make_credentials()?.into_iter().chain([(JOB, job.to_owned())]);
        private_dir(&draft)
            .and_then(|()| {
                contents.into_iter().try_for_each(|(name, text)| write_private(&draft.join(name), &text))
            })
            .map_err(in_dir(dir))?;
        // This fails if another node's are there by now.
        if fs::rename(&draft, &credentials).is_err() {
            fs::remove_dir_all(&draft).ok();
        }
    }
    let allocation = Allocation::open(dir)?;
    match fs::read_to_string(credentials.join(JOB)).unwrap_or_default() {
        owner if !owner.is_empty() && !job.is_empty() && owner != job => {
            Err(JoinError::AnotherJobs { dir: dir.clone(), owner: text::plain(&owner) })
        }
        _ => take_name(dir, socket).map(|()| allocation),
    }
}

/// Two brokers with one name would each hide the other. One that restarts has its own name back.
fn take_name(dir: &Path, socket: &Path) -> Result<(), JoinError> {
    let link = dir.join(NAMES).join(node_name());
    let is_ours = || {
        let identity = broker_identity(socket)?;
        private_dir(&dir.join(NAMES))?;
        link_unless_taken(&identity, &link)?;
        Ok(fs::read_link(&link)? == identity)
    };
    match is_ours().map_err(in_dir(dir))? {
        true => Ok(()),
        false => Err(JoinError::NameTaken { name: text::plain(&node_name()), link }),
    }
}

/// The boot tells machines apart, and the device tells containers with a `/dev/shm` each.
fn broker_identity(socket: &Path) -> io::Result<PathBuf> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let folder = socket.parent().unwrap_or(socket);
    fs::create_dir_all(folder)?;
    let path = fs::canonicalize(folder)?.join(socket.file_name().unwrap_or_default());
    let (device, path) = (fs::metadata(folder)?.dev(), stable_hash(path.as_os_str().as_encoded_bytes()));
    Ok(format!("{}-{device:x}-{path:x}", boot.trim()).into())
}

pub(super) fn node_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().replace('/', "_")
}

pub(super) fn link_unless_taken(target: impl AsRef<Path>, link: &Path) -> io::Result<()> {
    match symlink(target, link) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    }
}

/// Says where this node listens, and makes it the sequencer if there is none yet.
pub(super) fn announce(membership: &Membership, port: u16) -> Result<(), JoinError> {
    let dir = &membership.dir;
    let name = node_name();
    let host = membership
        .listen
        .filter(|address| !address.is_unspecified())
        .map_or(name.clone(), |address| address.to_string());
    let entry = NodeEntry { name: Some(name.clone()), host, port, nodes: membership.nodes };
    let draft = dir.join(draft_name());
    let publish = || {
        write_private(&draft, &serde_json::to_string(&entry)?)?;
        fs::rename(&draft, dir.join(files::NODES).join(&name))?;
        link_unless_taken(&name, &dir.join(files::SEQUENCER))
    };
    publish().map_err(in_dir(dir))
}

/// One certificate serves every broker and client. The authority's key is thrown away, so no other
/// can ever be made.
fn make_credentials() -> Result<[(&'static str, String); 3], rcgen::Error> {
    // The library's default curve takes milliseconds to verify, and each job makes a connection.
    let new_key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.distinguished_name.push(DnType::CommonName, "gpubroker allocation authority");
    let authority = CertifiedIssuer::self_signed(authority, new_key()?)?;

    let mut member = CertificateParams::new([files::TLS_NAME.to_owned()])?;
    member.distinguished_name.push(DnType::CommonName, files::TLS_NAME);
    member.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    let key = new_key()?;
    let certificate = member.signed_by(&key, &authority)?;
    Ok([
        (files::AUTHORITY, authority.pem()),
        (files::CERTIFICATE, certificate.pem()),
        (files::KEY, key.serialize_pem()),
    ])
}

pub(super) fn draft_name() -> String {
    format!(".draft-{}", uuid::Uuid::new_v4())
}

fn private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn write_private(path: &Path, text: &str) -> io::Result<()> {
    File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(text.as_bytes())
}

fn in_dir(dir: &Path) -> impl FnOnce(io::Error) -> JoinError + '_ {
    |source| JoinError::Directory { dir: dir.to_owned(), source }
}
