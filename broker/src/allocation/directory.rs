//! Writing the shared directory. Every file appears by a rename or a link, so no node reads half of
//! one, and the first node to try wins.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use gpubroker_client::{Allocation, NodeEntry, allocation_files as files};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
};

use super::{JoinError, Membership};
use crate::text;

const JOB: &str = "job";

pub(super) fn prepare(membership: &Membership) -> Result<Allocation, JoinError> {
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
        _ => Ok(allocation),
    }
}

/// Says where this node listens, and makes it the sequencer if there is none yet.
pub(super) fn announce(membership: &Membership, port: u16) -> Result<(), JoinError> {
    let dir = &membership.dir;
    let name = rustix::system::uname().nodename().to_string_lossy().replace('/', "_");
    let host = membership
        .listen
        .filter(|address| !address.is_unspecified())
        .map_or(name.clone(), |address| address.to_string());
    let entry = NodeEntry { host, port, nodes: membership.nodes };
    let draft = dir.join(draft_name());
    let publish = || {
        write_private(&draft, &serde_json::to_string(&entry)?)?;
        fs::rename(&draft, dir.join(files::NODES).join(&name))?;
        match std::os::unix::fs::symlink(&name, dir.join(files::SEQUENCER)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            outcome => outcome,
        }
    };
    publish().map_err(in_dir(dir))
}

/// One certificate serves every broker and client. The authority's key is thrown away, so no other
/// can ever be made.
fn make_credentials() -> Result<[(&'static str, String); 3], rcgen::Error> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.distinguished_name.push(DnType::CommonName, "gpubroker allocation authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut member = CertificateParams::new([files::TLS_NAME.to_owned()])?;
    member.distinguished_name.push(DnType::CommonName, files::TLS_NAME);
    member.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    let key = KeyPair::generate()?;
    let certificate = member.signed_by(&key, &authority)?;
    Ok([
        (files::AUTHORITY, authority.pem()),
        (files::CERTIFICATE, certificate.pem()),
        (files::KEY, key.serialize_pem()),
    ])
}

fn draft_name() -> String {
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
