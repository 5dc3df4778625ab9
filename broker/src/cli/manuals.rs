//! `gpubroker generate`: shell completions, man pages and the reference, from the same definitions as `--help`.

use std::{fs, path::PathBuf};

use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;
use gpubroker_launcher_shim::ShimArgs;

use super::{Cli, CliError, print, reference};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Print a shell's completions, as in `source <(gpubroker generate completions bash)`
    Completions {
        /// The shell to print them for
        shell: Shell,
        /// Print those of gpubroker-shim instead
        #[arg(long)]
        shim: bool,
    },
    /// Write the man pages into a directory
    Man {
        /// The directory, such as ~/.local/share/man/man1
        dir: PathBuf,
    },
    /// Print every command and option as Markdown
    Reference,
}

pub(super) fn run(command: Command) -> Result<(), CliError> {
    match command {
        Command::Completions { shell, shim } => {
            let mut command = if shim { ShimArgs::command() } else { Cli::command() };
            let (name, mut script) = (command.get_name().to_owned(), Vec::new());
            clap_complete::generate(shell, &mut command, name, &mut script);
            print(&String::from_utf8_lossy(&script))
        }
        Command::Man { dir } => {
            let write =
                |command| fs::create_dir_all(&dir).and_then(|()| clap_mangen::generate_to(command, &dir));
            [Cli::command(), ShimArgs::command()]
                .into_iter()
                .try_for_each(write)
                .map_err(|source| CliError::File { path: dir.clone(), source })
        }
        Command::Reference => print(&reference::page(Cli::command(), ShimArgs::command())),
    }
}
