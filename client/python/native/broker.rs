//! Which broker a call goes to. Calls that overlap or follow closely share a connection, and none stays open unused.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    ffi::OsString,
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use gpubroker_client::{Allocation, Client, Error, Location, Origin, set_program_dir};
use pyo3::prelude::*;

/// A new connection costs as much as a lease, so a loop of short leases makes only one in this time.
const CONNECTION_LASTS: Duration = Duration::from_secs(1);

thread_local! {
    /// On the runtime's thread, so a forked child starts with none.
    static CLIENTS: RefCell<BTreeMap<(String, u32), Weak<Client>>> = const { RefCell::new(BTreeMap::new()) };
}

#[pyclass(frozen, module = "gpubroker._native")]
pub struct Broker(pub Address);

#[derive(Clone)]
pub enum Address {
    Local(Location),
    Node { allocation: Allocation, directory: PathBuf, name: String },
}

impl Address {
    /// To be called on the runtime's thread.
    pub fn client(&self) -> Result<Arc<Client>, Error> {
        // The broker takes a connection for the user who made it.
        let key = (self.key(), rustix::process::geteuid().as_raw());
        CLIENTS.with_borrow_mut(|clients| {
            clients.retain(|_, client| client.strong_count() > 0);
            if let Some(client) = clients.get(&key).and_then(Weak::upgrade) {
                return Ok(client);
            }
            let client = Arc::new(match self {
                Self::Local(location) => Client::at(location.clone())?,
                Self::Node { allocation, name, .. } => allocation.client(name),
            });
            clients.insert(key, Arc::downgrade(&client));
            let kept = Arc::clone(&client);
            tokio::spawn(async move {
                tokio::time::sleep(CONNECTION_LASTS).await;
                drop(kept);
            });
            Ok(client)
        })
    }

    pub fn location(&self) -> Option<&Location> {
        if let Self::Local(location) = self { Some(location) } else { None }
    }

    fn key(&self) -> String {
        match self {
            Self::Local(location) => format!("{location:?}"),
            Self::Node { directory, name, .. } => format!("{directory:?} {name}"),
        }
    }
}

#[pymethods]
impl Broker {
    /// `scripts` is where the interpreter's packages put their programs.
    #[staticmethod]
    fn find(
        socket: Option<PathBuf>,
        simulate: Option<String>,
        sysfs_root: Option<PathBuf>,
        scripts: PathBuf,
    ) -> Self {
        set_program_dir(scripts);
        Self(Address::Local(Location::choose(socket, simulate, sysfs_root)))
    }

    /// Equal for two values that lead to one broker.
    #[getter]
    fn key(&self) -> String {
        self.0.key()
    }

    #[getter]
    fn socket(&self) -> Option<OsString> {
        Some(self.0.location()?.socket.clone().into())
    }

    #[getter]
    fn private_dir(&self) -> Option<OsString> {
        if let Origin::Private(dir) = &self.0.location()?.origin { Some(dir.into()) } else { None }
    }

    /// The variables that lead a task to it.
    #[getter]
    fn environment(&self) -> BTreeMap<&'static str, OsString> {
        let variables = self.0.location().into_iter().flat_map(Location::environment);
        variables.map(|(name, value)| (name, value.to_owned())).collect()
    }
}
