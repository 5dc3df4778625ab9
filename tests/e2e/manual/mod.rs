//! The manual: its commands run, its links lead somewhere, and its page of options is current.

mod examples;
mod links;
mod markdown;
mod runner;

use std::fs;

use crate::support::*;

#[test]
fn the_page_of_commands_is_what_the_help_texts_give() {
    let page = fs::read_to_string(repository().join("docs/reference/commands.md")).unwrap();
    let generated = Host::bare().run("gpubroker generate reference");
    assert!(generated.ok() == page.trim(), "run `gpubroker generate reference > docs/reference/commands.md`");
}

#[test]
fn the_page_of_commands_describes_every_option_in_every_help() {
    let host = Host::bare();
    let generated = host.run("gpubroker generate reference");
    let page = generated.ok();
    assert!(!page.contains("` | ."), "an option has no help text");
    assert!(!page.contains(") |  |"), "a command has no description");
    let commands =
        Vec::from_iter(page.lines().filter_map(|line| line.strip_prefix("## `")?.strip_suffix('`')));
    assert!(
        commands.contains(&"gpubroker-shim") && commands.contains(&"gpubroker generate man"),
        "{commands:?}"
    );
    for command in commands {
        let help = host.run(&format!("{command} --help"));
        let words = help.ok().split(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter));
        let names = words.filter(|word| word.starts_with("--") || word.starts_with("GPUBROKER_"));
        for name in names.filter(|&name| name != "--version") {
            assert!(page.contains(name), "{name} of {command} is missing");
        }
    }
    assert_eq!(page.matches("`--gpu-memory <SIZE>`").count(), 1, "a shared option is described once");
}
