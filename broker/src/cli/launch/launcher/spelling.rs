//! How each launcher is told to start exactly so many tasks on each host.

use std::{collections::BTreeMap, ffi::OsString, iter, path::Path};

use serde::{Deserialize, Serialize};

use super::{exports, variables};
use crate::{
    cli::launch::{
        site::{Batch, this_host},
        slurm,
    },
    text::comma_list,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Kind {
    /// 4 or 5.
    OpenMpi,
    Hydra,
    Srun,
    Prun,
}

pub(in crate::cli::launch) struct Tasks {
    /// Each with its number of tasks.
    pub hosts: Vec<(String, u32)>,
    /// What every task must get, beside our own variables.
    pub variables: BTreeMap<String, String>,
    pub words: Vec<OsString>,
}

/// The arguments that the user gave the launcher.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Options(pub Vec<String>);

impl Kind {
    pub fn of_file(file: &Path) -> Option<Self> {
        match file.file_name()?.to_str()? {
            "orterun" | "prterun" | "mpirun.openmpi" | "mpiexec.openmpi" => Some(Self::OpenMpi),
            "mpiexec.hydra" | "mpirun.mpich" | "mpiexec.mpich" => Some(Self::Hydra),
            "srun" => Some(Self::Srun),
            "prun" => Some(Self::Prun),
            _ => None,
        }
    }

    pub fn of_version(version: &str) -> Option<Self> {
        let signs = [
            ("prun (", Self::Prun),
            ("Open MPI", Self::OpenMpi),
            ("OpenRTE", Self::OpenMpi),
            ("HYDRA", Self::Hydra),
            ("Intel(R) MPI", Self::Hydra),
            ("slurm", Self::Srun),
        ];
        signs.into_iter().find(|(sign, _)| version.contains(sign)).map(|(_, kind)| kind)
    }
}

impl Options {
    /// The first of these, with any number of dashes.
    fn find(&self, names: &[&str]) -> Option<&str> {
        let name = |word: &'_ str| word.trim_start_matches('-').split('=').next().map(str::to_owned);
        let mut options = self.0.iter().map(String::as_str).filter(|word| word.starts_with('-'));
        options.find(|word| name(word).is_some_and(|name| names.contains(&name.as_str())))
    }

    pub fn that_choose_hosts(&self, kind: Kind) -> Option<&str> {
        self.find(match kind {
            Kind::OpenMpi | Kind::Prun => {
                &["n", "np", "N", "npernode", "H", "host", "hostfile", "machinefile"]
            }
            Kind::Hydra => &["n", "np", "ppn", "f", "host", "hosts", "hostfile", "machinefile"],
            Kind::Srun => {
                &["n", "ntasks", "N", "nodes", "ntasks-per-node", "w", "nodelist", "m", "distribution"]
            }
        })
    }

    /// With these Slurm gives a step only some of a node's GPUs, which need not be the reserved ones.
    pub fn that_choose_gpus(&self, kind: Kind) -> Option<&str> {
        let names =
            "G gpus gpus-per-node gpus-per-socket gpus-per-task ntasks-per-gpu gpu-bind gres exclusive";
        self.find(&Vec::from_iter(names.split(' '))).filter(|_| kind == Kind::Srun)
    }

    pub fn change_directory(&self) -> bool {
        self.find(&["wd", "wdir", "D", "chdir"]).is_some()
    }

    /// Without those that lay out a job's tasks or take their output, each of which has a value.
    pub fn for_brokers(&self) -> Self {
        let for_tasks =
            "map-by rank-by bind-to cpu-set cpu-list output output-filename outfile-pattern errfile-pattern";
        let (mut words, mut kept) = (self.0.iter(), Vec::new());
        while let Some(word) = words.next() {
            let name = word.strip_prefix('-').and_then(|word| word.trim_start_matches('-').split('=').next());
            if !for_tasks.split(' ').any(|option| Some(option) == name) {
                kept.push(word.clone());
            } else if !word.contains('=') {
                words.next();
            }
        }
        Self(kept)
    }

    /// Hydra binds nothing unasked, and the shim can tell when it was asked.
    pub fn leave_binding_to_us(&self, kind: Kind) -> bool {
        let choices = ["bind-to", "map-by", "cpu-set", "cpu-list", "cpu-bind", "cpu_bind", "hint"];
        kind != Kind::Hydra && self.find(&choices).is_none()
    }

    /// All the launcher's arguments.
    pub fn for_tasks(&self, kind: Kind, mut tasks: Tasks, batch: &Batch) -> Vec<OsString> {
        let mut words = self.0.clone();
        if kind == Kind::OpenMpi {
            // Ranks on this node inherit ours, and a job must not depend on where it lands.
            let has_other_nodes = tasks.hosts.iter().any(|(host, _)| *host != this_host());
            let names = variables::for_other_nodes(batch).filter(|_| has_other_nodes).map(|(name, _)| name);
            exports::add(&mut words, names.chain(tasks.assignments()));
        }
        let mut add = |more: &[&str]| words.extend(more.iter().map(|&word| word.to_owned()));
        let count = tasks.hosts.iter().map(|(_, count)| count).sum::<u32>().to_string();
        match kind {
            Kind::OpenMpi | Kind::Prun => {
                // With slots from a batch system or a DVM, only a host for each rank is obeyed.
                let has_own_slots = kind == Kind::Prun || batch.id().is_some();
                match self.find(&["map-by"]) {
                    Some(_) => add(&["--host", &tasks.with_counts()]),
                    None if has_own_slots => {
                        add(&["--map-by", "seq:oversubscribe", "--host", &tasks.one_each()])
                    }
                    None => add(&["--map-by", "slot:oversubscribe", "--host", &tasks.with_counts()]),
                }
                if self.leave_binding_to_us(kind) {
                    add(&["--bind-to", "none"]);
                }
                add(&["-n", &count]);
            }
            Kind::Hydra => {
                if matches!(batch, Batch::Slurm(_)) {
                    // It gives the first count to the step's first node.
                    tasks.hosts.sort_by_cached_key(|(host, _)| slurm::node_order(host));
                }
                tasks.variables.iter().for_each(|(name, value)| add(&["-genv", name, value]));
                add(&["-hosts", &tasks.with_counts(), "-n", &count]);
            }
            Kind::Srun => {
                let exported = self.0.iter().rev().find_map(|word| word.strip_prefix("--export="));
                let exported = exported.unwrap_or("ALL").split(',').filter(|name| *name != "NONE");
                let exported = comma_list(exported.map(str::to_owned).chain(tasks.assignments()));
                add(&["--overlap", "--overcommit", &format!("--export={exported}")]);
                add(&[&format!("--nodes={}", tasks.hosts.len()), &format!("--ntasks={count}")]);
                add(&["--distribution=arbitrary", &format!("--nodelist={}", tasks.one_each())]);
            }
        }
        words.into_iter().map(OsString::from).chain(tasks.words).collect()
    }
}

/// A step that takes nothing from the others, and that goes on when one of its tasks or nodes is lost.
pub(super) fn srun_for_brokers(own: &Options, tasks: Tasks, batch: &Batch) -> Vec<OsString> {
    let options = "--overlap --overcommit --mem=0 --ntasks-per-node=1 --no-kill --kill-on-bad-exit=0 --wait=0 \
                   --mpi=none --export=ALL --input=none --job-name=gpubroker";
    let mut words: Vec<String> = own.0.iter().cloned().chain(options.split(' ').map(str::to_owned)).collect();
    let nodes = match batch {
        Batch::Slurm(job) if tasks.hosts.is_empty() => job.nodes,
        _ => {
            words.push(format!("--nodelist={}", tasks.one_each()));
            tasks.hosts.len().try_into().ok()
        }
    };
    words.extend(
        nodes.into_iter().flat_map(|nodes| [format!("--nodes={nodes}"), format!("--ntasks={nodes}")]),
    );
    words.into_iter().map(OsString::from).chain(tasks.words).collect()
}

impl Tasks {
    pub(super) fn assignments(&self) -> impl Iterator<Item = String> {
        self.variables.iter().map(|(name, value)| format!("{name}={value}"))
    }

    /// `a:2,b:1`
    fn with_counts(&self) -> String {
        comma_list(self.hosts.iter().map(|(host, count)| format!("{host}:{count}")))
    }

    /// `a,a,b`
    fn one_each(&self) -> String {
        comma_list(self.hosts.iter().flat_map(|(host, count)| iter::repeat_n(host, *count as usize)))
    }
}
