//! Commands for a whole allocation: `wait`, `status --all-nodes`, `stop --all-nodes` and its part of `cancel` and `priority`.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use gpubroker_client::{Allocation, Client, Location};
use gpubroker_launcher_shim::{Failure, block_on, say};
use gpubroker_proto::v1::{self, node_status::Outcome};
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{CliError, launch, print, status_view, table::Screen};
use crate::{text, view::json};

const ASKED_AT_ONCE: usize = 128;
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// One node's status must not hang on another node.
const COUNT_WITHIN: Duration = Duration::from_secs(2);
const NAMED_NODES: usize = 8;

/// Each node's name, with its answer or why there was none.
pub(super) type Answers<T> = Vec<(String, Result<T, String>)>;

#[derive(clap::Args)]
#[group(id = "nodes")]
pub(super) struct Args {
    /// Include every node of the allocation
    #[arg(long)]
    pub all_nodes: bool,
    /// With --all-nodes, the allocation's directory [default: the one that `launch` has started, or that of
    /// this node's broker]
    #[arg(long, env = "GPUBROKER_ALLOCATION", value_name = "DIR")]
    allocation: Option<PathBuf>,
}

pub(super) fn status(args: &Args, location: Location, as_json: bool) -> Result<(), CliError> {
    let (answers, queue) = block_on(async {
        let dir = args.dir(location).await?;
        launch::left_out(&dir).iter().for_each(say);
        let allocation = Allocation::open(dir)?;
        let answers = ask_each(&allocation, allocation.nodes()?, async |client| client.status().await).await;
        let answering = answers.iter().filter(|(_, answer)| answer.is_ok()).map(|(name, _)| name.clone());
        let get = async |client: Client| client.reservations().get_queue(v1::GetQueueRequest {}).await;
        let queue = ask_any(&allocation, answering.take(1).collect(), get).await;
        Ok::<_, CliError>((answers, queue.ok().flatten()))
    })??;
    let silent = silent_nodes(&answers);
    if as_json {
        let node = |(name, answer): (String, Result<_, _>)| v1::NodeStatus {
            name,
            outcome: Some(answer.map_or_else(Outcome::Problem, Outcome::Status)),
        };
        print(&json::to_pretty(&v1::AllocationStatus {
            nodes: answers.into_iter().map(node).collect(),
            queue,
        }))?;
    } else {
        let screen = Screen::of_stdout();
        let section = |(name, answer): &(String, Result<v1::Status, String>)| match answer {
            Ok(status) if status.orders_launches => status_view::render(status, screen),
            Ok(status) => {
                status_view::render(status, screen)
                    + &screen.paragraph("This node cannot reach the sequencer.")
            }
            Err(problem) => screen.paragraph(&format!("{name}: no answer: {problem}")),
        };
        let queue = queue.filter(|queue| !queue.coordinator.is_empty());
        let queue = queue.map(|queue| status_view::render_queue(&queue, screen));
        print(&answers.iter().map(section).chain(queue).collect::<Vec<_>>().join("\n"))?;
    }
    silent
}

/// How many jobs wait in the allocation's queue. `None` if there is none, or it does not answer at once.
pub(super) async fn count_waiting(location: &Location, status: &v1::Status) -> Option<u32> {
    let its_own = Some(&status.allocation).filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let allocation = Allocation::open(launch::started_from_here(location).or(its_own)?).ok()?;
    let get = async |client: Client| client.reservations().get_queue(v1::GetQueueRequest {}).await;
    let queue = timeout(COUNT_WITHIN, ask_any(&allocation, allocation.nodes().ok()?, get)).await;
    Some(queue.ok()?.ok()??.waiter_count)
}

pub(super) fn stop(args: &Args, location: Location) -> Result<(), CliError> {
    let stop = async |client: Client| {
        client.call(|mut stub| async move { stub.stop(v1::StopRequest::default()).await }).await
    };
    let answers = args.ask_all(location, stop)?;
    print(&format!(
        "stopped {}\n",
        text::count(answers.iter().filter(|(_, answer)| answer.is_ok()).count(), "broker")
    ))?;
    silent_nodes(&answers)
}

/// `None` where there is no allocation, or none of its nodes answers.
pub(super) fn ask_queue<T>(
    location: Location,
    ask: impl AsyncFn(Client) -> Result<tonic::Response<T>, tonic::Status>,
) -> Result<Option<T>, CliError> {
    let args = Args { all_nodes: true, allocation: std::env::var_os("GPUBROKER_ALLOCATION").map(Into::into) };
    block_on(async {
        let allocation = match args.open(location).await {
            Ok(allocation) => allocation,
            // The caller would ask it next, and wait as long again.
            Err(silent @ CliError::Shim(Failure::Broker(gpubroker_client::Error::Silent(_)))) => {
                return Err(silent);
            }
            Err(_) => return Ok(None),
        };
        Ok(ask_any(&allocation, allocation.nodes()?, ask).await?)
    })?
}

pub(super) fn wait(dir: &Path, nodes: Option<u32>, timeout: Duration) -> Result<(), CliError> {
    block_on(async {
        let (start, mut ready) = (Instant::now(), Vec::new());
        loop {
            let Err(obstacle) = look(dir, nodes, &mut ready).await else { return Ok(()) };
            if start.elapsed() >= timeout {
                return Err(CliError::NotReady { waited: timeout, obstacle });
            }
            sleep(LOOK_EVERY).await;
        }
    })?
}

/// Asks the nodes that were not ready yet. The error says what is still missing.
async fn look(dir: &Path, nodes: Option<u32>, ready: &mut Vec<String>) -> Result<(), String> {
    let allocation = Allocation::open(dir).map_err(|error| error.to_string())?;
    let mut pending = allocation.nodes().map_err(|error| error.to_string())?;
    let announced = || pending.iter().find_map(|name| allocation.entry(name).ok()?.nodes);
    let expected =
        nodes.or_else(announced).ok_or("no broker has said how many nodes there are; pass --nodes")? as usize;
    pending.retain(|name| !ready.contains(name));

    let mut problems = Vec::new();
    for (name, answer) in ask_each(&allocation, pending, async |client| client.status().await).await {
        match answer {
            Ok(status) if status.orders_launches => ready.push(name),
            Ok(_) => problems.push(format!("{} cannot reach the sequencer", text::plain(&name))),
            Err(problem) => problems.push(problem),
        }
    }
    if ready.len() >= expected {
        return Ok(());
    }
    let names = text::abridge(ready.iter().map(|name| text::plain(name)), NAMED_NODES);
    let rest = match problems.is_empty() {
        true => "the others have not started; check that the directory is on a shared file system".to_owned(),
        false => {
            text::abridge(problems.into_iter(), 2) + "; a directory that an earlier job used will not do"
        }
    };
    let names = if names.is_empty() { names } else { format!(" ({names})") };
    Err(format!("{} of {expected} nodes are ready{names}, and {rest}", ready.len()))
}

impl Args {
    pub(super) fn ask_all<T: Send + 'static, F>(
        &self,
        location: Location,
        ask: impl Fn(Client) -> F,
    ) -> Result<Answers<T>, CliError>
    where
        F: Future<Output = Result<T, gpubroker_client::Error>> + Send + 'static,
    {
        block_on(async {
            let allocation = self.open(location).await?;
            Ok(ask_each(&allocation, allocation.nodes()?, ask).await)
        })?
    }

    async fn open(&self, location: Location) -> Result<Allocation, CliError> {
        Ok(Allocation::open(self.dir(location).await?)?)
    }

    async fn dir(&self, location: Location) -> Result<PathBuf, CliError> {
        Ok(match self.allocation.clone().or_else(|| launch::started_from_here(&location)) {
            Some(dir) => dir,
            None => Some(Client::at(location)?.status().await?.allocation)
                .filter(|dir| !dir.is_empty())
                .ok_or(CliError::NoAllocation)?
                .into(),
        })
    }
}

/// For the queue, which every node passes calls on to. A broker that is too old to have one counts as silent.
async fn ask_any<T>(
    allocation: &Allocation,
    names: Vec<String>,
    ask: impl AsyncFn(Client) -> Result<tonic::Response<T>, tonic::Status>,
) -> Result<Option<T>, gpubroker_client::Error> {
    for name in names {
        match ask(allocation.client(&name)).await.map_err(gpubroker_client::Error::from) {
            Ok(response) => return Ok(Some(response.into_inner())),
            Err(error) if error.code().is_some_and(|code| code != tonic::Code::Unimplemented) => {
                return Err(error);
            }
            Err(_) => {}
        }
    }
    Ok(None)
}

/// In the order of `names`.
async fn ask_each<T: Send + 'static, F>(
    allocation: &Allocation,
    names: Vec<String>,
    ask: impl Fn(Client) -> F,
) -> Answers<T>
where
    F: Future<Output = Result<T, gpubroker_client::Error>> + Send + 'static,
{
    let turns = Arc::new(Semaphore::new(ASKED_AT_ONCE));
    let mut questions = JoinSet::new();
    for (index, name) in names.into_iter().enumerate() {
        let (question, turns) = (ask(allocation.client(&name).impatient()), Arc::clone(&turns));
        questions.spawn(async move {
            let _turn = turns.acquire().await;
            (index, (name, question.await.map_err(|error| error.to_string())))
        });
    }
    let mut answers = questions.join_all().await;
    answers.sort_by_key(|(index, _)| *index);
    answers.into_iter().map(|(_, answer)| answer).collect()
}

pub(super) fn silent_nodes<T>(answers: &[(String, Result<T, String>)]) -> Result<(), CliError> {
    let names = text::abridge(
        answers.iter().filter(|(_, answer)| answer.is_err()).map(|(name, _)| text::plain(name)),
        NAMED_NODES,
    );
    if names.is_empty() { Ok(()) } else { Err(CliError::NoAnswer(names)) }
}
