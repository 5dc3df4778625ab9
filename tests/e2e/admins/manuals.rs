//! Completions in a real bash, and man pages through `man`.

use super::terminal::Terminal;
use crate::support::*;

#[test]
#[cfg_attr(not(have_tools), ignore = "needs tmux")]
fn bash_completes_commands_options_values_and_programs() {
    let host = Host::bare();
    host.write("solver", "");
    host.write(
        "bashrc",
        "source <(gpubroker generate completions bash)\n\
         source <(gpubroker generate completions bash --shim)\nPS1='ready> '\n",
    );
    let terminal = Terminal::running(&host, (100, 24), "bash --rcfile bashrc");
    terminal.shows("ready>");
    for (typed, completed) in [
        ("gpubroker stat", "gpubroker status"),
        ("gpubroker status --wa", "gpubroker status --watch"),
        ("gpubroker serve --queue s", "gpubroker serve --queue strict"),
        ("gpubroker run --gpus 2 ./sol", "gpubroker run --gpus 2 ./solver"),
        ("gpubroker-shim --visibility l", "gpubroker-shim --visibility launch"),
        ("gpubroker-shim ./sol", "gpubroker-shim ./solver"),
    ] {
        terminal.tmux(&format!("send-keys C-u '{typed}' Tab"));
        terminal.shows(&format!("ready> {completed}\n"));
    }
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs man")]
fn man_renders_a_page_for_every_command_with_its_options_and_variables() {
    let host = Host::bare();
    host.run("gpubroker generate man man/man1").ok();
    let help = host.run("gpubroker --help");
    let listed =
        help.ok().lines().skip_while(|line| *line != "Commands:").take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let mut commands: Vec<String> =
        names.filter(|name| !["", "help"].contains(name)).map(|name| format!("gpubroker {name}")).collect();
    assert!(commands.len() > 10, "{commands:?}");
    commands.extend(["gpubroker", "gpubroker-shim"].map(String::from));

    for command in commands {
        let page = host.run(&format!("MANWIDTH=400 man --warnings -M man {}", command.replace(' ', "-")));
        assert_eq!(page.stderr, "");
        let help = host.run(&format!("{command} -h"));
        let words = help.ok().split(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter));
        for word in words.filter(|word| word.starts_with("--") || word.starts_with("GPUBROKER_")) {
            assert!(page.ok().contains(word), "{command} lacks {word}");
        }
    }
}
