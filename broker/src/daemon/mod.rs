//! The broker's process: becoming the only one, recovering, serving and exiting.

mod connection;
mod detach;
mod drains;
mod error;
mod files;
mod heartbeat;
mod listener;
mod metrics;
mod namespace;
mod node;
mod settings;
mod singleton;

use std::{env, fs, os::unix::fs::MetadataExt, sync::Arc, time::Duration};

pub use detach::{Report, detach, disown};
pub use error::ServeError;
use files::Files;
pub use files::remembered_settings;
use gpubroker_client::{Location, Origin};
use gpubroker_proto::v1::{
    broker_server::BrokerServer, reservations_server::ReservationsServer, sequencer_server::SequencerServer,
};
use node::Finder;
pub use settings::Settings;
use singleton::{Claim, Role};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    allocation::{Reservations, Sequencing},
    driver::Driver,
    engine::{self, Ending},
    inventory::Inventory,
    ledger::Recovered,
    placement::{Node, Share},
    policy::{Mode, Rules},
    processes,
    service::{self, MAX_MESSAGE_BYTES, Service},
    store::{Epoch, History, Store},
};

/// How long an idle broker keeps the drivers loaded.
const DRIVER_IDLE: Duration = Duration::from_secs(10);
/// How long a broker that started on demand outlives its last use.
const IDLE_EXIT_AFTER: Duration = Duration::from_secs(600);
/// How long open calls have to take their last answers.
const FAREWELL: Duration = Duration::from_millis(500);

/// Forgets what `serve` was last told, so that the next private broker starts with the defaults.
pub fn forget_settings(location: &Location) {
    fs::remove_file(Files::new(location, &Settings::default()).settings).ok();
}

/// Has a broker whose files were deleted put them back, if there is one.
pub fn revive(location: &Location) {
    singleton::call_running_broker(&Files::new(location, &Settings::default()));
}

/// Runs the broker until it is told to stop. Without `settings` it was started on demand.
pub fn serve(location: &Location, settings: Option<Settings>, report: &mut Report) -> Result<(), ServeError> {
    location.prepare()?;
    namespace::mount_own_proc()?;
    processes::drop_own_mark();
    let role = if settings.is_some() { Role::Explicit } else { Role::OnDemand };
    let settings = settings.unwrap_or_else(|| remembered_settings(location));
    let files = Files::new(location, &settings);

    // Bad settings must not cost a running broker its place. But a client that starts one on demand
    // should queue at the socket while a cold driver takes its time.
    if let Some(membership) = settings.allocation.as_ref().filter(|_| role == Role::Explicit) {
        membership.prepare(&files.socket)?;
    }
    let metrics = match settings.metrics.map(metrics::bind).transpose() {
        // Jobs must start, whoever has the port now.
        Err(error) if role == Role::OnDemand => {
            tracing::warn!(%error, "no metrics are served");
            None
        }
        listener => listener?,
    };
    let driver_idle = driver_idle()?;
    let starting = heartbeat::while_starting(&files.socket);
    let checked = (role == Role::Explicit).then(|| Finder::first(&settings)).transpose()?;
    // Until the claim is settled, the socket may be a frozen broker's.
    drop(starting);
    let claim = match Claim::take(&files, role, || files.remember(&settings)) {
        Err(ServeError::AlreadyRunning { .. }) if role == Role::OnDemand => {
            report.ready();
            return Ok(());
        }
        claim => claim?,
    };
    let starting = heartbeat::while_starting(&files.socket);
    let found = checked.map_or_else(|| Finder::first(&settings), Ok)?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(ServeError::io("start", &files.socket))?;
    let parts = Parts { files, settings, role, claim, found, metrics, driver_idle };
    let outcome = runtime.block_on(run(parts, starting, report));
    engine::finish_signalling();
    // A thread may be stuck in a driver, or behind a stuck process.
    runtime.shutdown_background();
    outcome
}

struct Parts {
    files: Files,
    settings: Settings,
    role: Role,
    claim: Claim,
    found: (Finder, Node, Driver),
    metrics: Option<std::net::TcpListener>,
    driver_idle: Duration,
}

async fn run(
    Parts { files, settings, role, claim, found: (finder, node, driver), metrics, driver_idle }: Parts,
    starting: impl Sized,
    report: &mut Report,
) -> Result<(), ServeError> {
    let failed = |action| ServeError::io(action, &files.socket);
    let descriptors = listener::raise_descriptor_limit();
    let (store, recovered) = open_store(&files, &node.inventory)?;
    let gpus = node.pool.len();
    // It may be the sequencer, or be scraped, and so have work though its own node is idle.
    let idle_exit = (role == Role::OnDemand && settings.allocation.is_none() && metrics.is_none())
        .then_some(IDLE_EXIT_AFTER);
    let (engine, mut running) = engine::start(engine::Config {
        node,
        driver,
        discover: Arc::new(move || finder.again()),
        rules: Rules {
            mode: if settings.strict_queue { Mode::Strict } else { Mode::Backfill },
            max_gpus_per_user: settings.max_gpus_per_user.map(|most| Share(u64::from(most) * Share::WHOLE.0)),
        },
        idle_limit: settings.idle_limit,
        max_time: settings.max_time,
        ignored_names: settings.ignored_processes.clone(),
        tag: files.tag,
        store,
        recovered,
        history: History::new(&files.state_dir),
        pidfd_budget: descriptors / 4,
        driver_idle,
        idle_exit,
        is_displaced: Box::new(claim.displacement_test(files.socket.clone())),
    });

    let (acceptor, connections) = listener::Acceptor::new(descriptors - descriptors / 4);
    tokio::spawn(heartbeat::while_connected(files.socket.clone(), acceptor.connection_counts.clone()));
    if let Some(socket) = settings.drains_from.clone() {
        drains::follow(Location { socket, origin: Origin::Named, ..files.location.clone() }, engine.clone())
            .await;
    }
    let mut allocation_dir = None;
    if let Some(membership) = &settings.allocation {
        match membership.join(&files.socket, engine.clone()).await {
            Ok((listener, tls)) => {
                acceptor.accept_tls_from(listener, tls);
                allocation_dir = Some(membership.dir.clone());
            }
            // The allocation may be long over, and this node's own work must go on.
            Err(error) if role == Role::OnDemand => tracing::warn!(%error, "cannot rejoin the allocation"),
            Err(error) => return Err(error.into()),
        }
    }
    let guard = claim
        .guard(files.clone(), settings.clone(), role, acceptor, engine.clone())
        .map_err(failed("listen on"))?;
    let membership = settings.allocation.clone().filter(|_| allocation_dir.is_some());
    let (source, state_dir) = (settings.source.clone(), files.state_dir.clone());
    let service = Arc::new(Service::new(
        engine.clone(),
        service::Settings {
            source,
            tag: files.tag,
            state_dir,
            is_private: matches!(files.location.origin, Origin::Private(_)),
            max_time: settings.max_time,
            allocation_dir,
        },
    ));
    if let Some(listener) = metrics {
        metrics::start(listener, Arc::clone(&service)).map_err(failed("serve metrics beside"))?;
    }
    let reservations = Reservations::new(Arc::clone(&service), engine, membership);
    let connections = connection::dispatch(connections, Arc::clone(&service));
    let (health_reporter, health) = tonic_health::server::health_reporter();
    health_reporter.set_serving::<BrokerServer<Service>>().await;
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(gpubroker_proto::DESCRIPTORS);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let (close, closed) = tokio::sync::oneshot::channel::<()>();
    let server = tonic::transport::Server::builder()
        // An engine may have all its waiters on one connection.
        .max_concurrent_streams(Some(1 << 16))
        .initial_connection_window_size(Some(gpubroker_proto::CONNECTION_WINDOW))
        .http2_max_pending_accept_reset_streams(Some(1 << 16))
        .add_service(BrokerServer::from_arc(service).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(ReservationsServer::new(reservations).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(SequencerServer::new(Sequencing::default()))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming_shutdown(connections, async { drop(closed.await) });
    let server = tokio::spawn(server);

    let mut terminate = signal(SignalKind::terminate()).map_err(failed("serve"))?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(failed("serve"))?;
    let simulated = settings.source.simulate.as_deref();
    tracing::info!(socket = %files.socket.display(), gpus, simulated, "serving");
    drop(starting);
    report.ready();

    // On a signal, waiters lose their connection and ask the next broker.
    let was_told_to_stop = tokio::select! {
        ending = &mut running => ending.map_err(|_| ServeError::Crashed)? == Ending::Stopped,
        _ = terminate.recv() => false,
        _ = interrupt.recv() => false,
    };
    running.abort();
    guard.abort();
    // A signal is how an allocation ends. Later jobs must not open its port again.
    if settings.allocation.is_some() && !was_told_to_stop {
        files.remember(&Settings { allocation: None, ..settings.clone() }).ok();
    }
    if was_told_to_stop {
        if matches!(files.location.origin, Origin::Private(_)) {
            forget_settings(&files.location);
        }
        drop(close);
        tokio::time::timeout(FAREWELL, server).await.ok();
    }
    tracing::info!("exiting");
    Ok(())
}

/// What the store has, and what the processes themselves show if it may have lost any.
fn open_store(files: &Files, inventory: &Inventory) -> Result<(Store, Recovered), ServeError> {
    let proc_error = || ServeError::io("read", std::path::Path::new("/proc"));
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").map_err(proc_error())?;
    let pid_namespace = fs::metadata("/proc/self/ns/pid").map_err(proc_error())?.ino();
    let epoch = Epoch { boot_id: boot_id.trim().to_owned(), pid_namespace };
    let (store, loaded) = Store::open(&files.state_dir, &files.generation_file, epoch, inventory)?;
    let mut recovered = Recovered { history: History::run_times(&files.state_dir), ..loaded.recovered };
    if !loaded.is_whole {
        recovered.strays = processes::find_strays(files.tag).map_err(proc_error())?;
    }
    recovered.places.retain(|place| place.caller.is_none_or(|caller| processes::name(caller).is_some()));
    Ok((store, recovered))
}

fn driver_idle() -> Result<Duration, ServeError> {
    match env::var("GPUBROKER_DRIVER_IDLE").unwrap_or_default().trim() {
        "" => Ok(DRIVER_IDLE),
        text => gpubroker_launcher_shim::options::duration(text).map_err(ServeError::DriverIdle),
    }
}
