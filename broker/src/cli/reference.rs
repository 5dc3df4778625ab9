//! The manual's page of commands and options, as Markdown, from the same definitions as `--help`.

use std::{collections::BTreeMap, fmt::Write};

use clap::{Arg, ArgAction, Command};

const TITLE: &str = "# Commands

<!-- Written by `gpubroker generate reference > docs/reference/commands.md`. To change it, edit the help texts. -->

This page is generated from the commands' own `--help`.
";

/// Each heading's options, and how many commands take them.
type Groups<'a> = BTreeMap<&'a str, (Vec<&'a Arg>, usize)>;

/// Options under a heading that several commands share are listed once, at the end.
pub(super) fn page(mut main: Command, mut shim: Command) -> String {
    main.build();
    shim.build();
    let commands = [vec![&shim], leaves(&main)].concat();
    let mut groups = Groups::new();
    for command in &commands {
        for (heading, options) in by_heading(command) {
            groups.entry(heading).or_insert((options, 0)).1 += 1;
        }
    }
    groups.retain(|heading, (_, commands)| !heading.is_empty() && *commands > 1);

    let mut page = format!("{TITLE}\n| Command | What it does |\n|---|---|\n");
    for command in &commands {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        writeln!(page, "| {} | {} |", link(&format!("`{}`", name(command))), cell(&about)).ok();
    }
    page += &paragraphs(main.get_after_long_help());
    page.extend(commands.iter().map(|command| section(command, &groups)));
    page.extend(groups.iter().map(|(heading, (options, _))| format!("\n## {heading}\n{}", table(options))));
    page
}

/// The commands that do something, rather than only hold others.
fn leaves(command: &Command) -> Vec<&Command> {
    if !command.has_subcommands() {
        return vec![command];
    }
    let listed = command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
    listed.flat_map(leaves).collect()
}

fn name(command: &Command) -> &str {
    command.get_bin_name().unwrap_or(command.get_name())
}

fn by_heading(command: &Command) -> BTreeMap<&str, Vec<&Arg>> {
    let mut headings: BTreeMap<&str, Vec<&Arg>> = BTreeMap::new();
    for option in command.get_arguments() {
        if !option.is_hide_set() && !matches!(option.get_action(), ArgAction::Help | ArgAction::Version) {
            headings.entry(option.get_help_heading().unwrap_or_default()).or_default().push(option);
        }
    }
    headings
}

fn section(command: &Command, groups: &Groups<'_>) -> String {
    let usage = command.clone().render_usage().to_string();
    let mut text =
        format!("\n## `{}`\n\n```text\n{}\n```\n", name(command), usage.trim_start_matches("Usage: "));
    text += &paragraphs(command.get_long_about().or(command.get_about()));
    let (shared, own): (Vec<_>, Vec<_>) =
        by_heading(command).into_iter().partition(|(heading, _)| groups.contains_key(heading));
    text += &table(&Vec::from_iter(own.into_iter().flat_map(|(_, options)| options)));
    let links = Vec::from_iter(shared.into_iter().map(|(heading, _)| link(heading)));
    text + &format!("\nShared options: {}.\n", links.join(", ")) + &paragraphs(command.get_after_help())
}

fn table(options: &[&Arg]) -> String {
    let header = "\n| Option | Meaning | Default | Variable |\n|---|---|---|---|\n";
    options
        .first()
        .map(|_| header)
        .into_iter()
        .map(String::from)
        .chain(options.iter().map(|it| row(it)))
        .collect()
}

fn row(option: &Arg) -> String {
    let mut help = option.get_long_help().or(option.get_help()).map(ToString::to_string).unwrap_or_default();
    let takes_values = option.get_action().takes_values();
    let given = option.get_default_values().first().filter(|_| takes_values);
    let default = take_note(&mut help, "default").or(given.map(|it| format!("`{}`", it.display())));
    let variable = take_note(&mut help, "env").or(option.get_env().map(|it| it.display().to_string()));

    let mut meaning = Vec::from_iter(help.split("\n\n").map(sentence));
    let values = option.get_possible_values().into_iter().filter(|_| takes_values);
    meaning.extend(values.map(|value| match value.get_help() {
        Some(help) => format!("<br>`{}`: {}", value.get_name(), sentence(&help.to_string())),
        None => format!("<br>`{}`", value.get_name()),
    }));
    let short = option.get_short().map(|letter| format!("`-{letter}`, ")).unwrap_or_default();
    let cells = [
        format!("{short}`{option}`"),
        meaning.join(" "),
        default.unwrap_or_default(),
        variable.unwrap_or_default(),
    ];
    format!("| {} |\n", cells.map(|text| cell(&text)).join(" | "))
}

/// Removes a note such as `[default: 1]`, which a help text has where clap cannot write it.
fn take_note(help: &mut String, label: &str) -> Option<String> {
    let (before, rest) = help.split_once(&format!(" [{label}: "))?;
    let (note, after) = rest.split_once(']')?;
    let note = note.to_owned();
    *help = format!("{before}{after}");
    Some(note)
}

/// clap drops the full stop of a text's first paragraph.
fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end_matches('.'))
}

fn paragraphs(text: Option<impl ToString>) -> String {
    let text = text.map(|text| text.to_string()).unwrap_or_default();
    text.split_terminator("\n\n")
        .map(|paragraph| format!("\n{}\n", marked_up(&sentence(paragraph))))
        .collect()
}

fn cell(text: &str) -> String {
    marked_up(text).replace('|', "\\|")
}

/// Sets options and variables as code. Help texts leave them bare, since a terminal would show the backticks.
fn marked_up(text: &str) -> String {
    let word = |word: &str| {
        let bare = word.trim_end_matches(['.', ',', ':', ';']);
        let is_code = bare.starts_with("--") || bare.contains('_');
        if is_code { format!("`{bare}`{}", &word[bare.len()..]) } else { word.to_owned() }
    };
    let pieces = text.split('`').enumerate().map(|(index, piece)| match index % 2 {
        0 => Vec::from_iter(piece.split(' ').map(word)).join(" "),
        _ => piece.to_owned(),
    });
    Vec::from_iter(pieces).join("`")
}

fn link(heading: &str) -> String {
    format!("[{heading}](#{})", heading.to_lowercase().replace(' ', "-").replace('`', ""))
}
