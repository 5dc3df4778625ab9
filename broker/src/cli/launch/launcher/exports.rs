//! Having Open MPI pass variables to the ranks, beside those that the user has it pass.

use std::env;

const LIST: &str = "mca_base_env_list";
const DELIMITER: &str = "mca_base_env_list_delimiter";

/// Adds each `NAME` or `NAME=VALUE` to `mpirun`'s arguments, unless the user has given that name.
/// Version 4 refuses `-x` beside a list, so a list is extended instead.
pub(super) fn add(words: &mut Vec<String>, ours: impl Iterator<Item = String>) {
    let (list, delimiter) = (parameter(words, LIST), parameter(words, DELIMITER).unwrap_or(";".to_owned()));
    let name = |entry: &str| entry.split('=').next().unwrap_or_default().to_owned();
    let exported = words.windows(2).filter(|pair| pair[0] == "-x").map(|pair| pair[1].as_str());
    let theirs =
        Vec::from_iter(exported.chain(list.iter().flat_map(|list| list.split(&delimiter))).map(name));
    let ours = ours.filter(|entry| !theirs.contains(&name(entry)));
    let Some(list) = list else { return words.extend(ours.flat_map(|entry| ["-x".to_owned(), entry])) };
    let list = Vec::from_iter(ours.chain([list])).join(&delimiter);
    match place_of_value(words, LIST) {
        Some(at) => words[at] = list,
        None => words.extend(["--mca".to_owned(), LIST.to_owned(), list]),
    }
}

fn parameter(words: &[String], name: &str) -> Option<String> {
    let given = place_of_value(words, name).map(|at| words[at].clone());
    given.or_else(|| env::var(format!("OMPI_MCA_{name}")).ok()).filter(|value| !value.is_empty())
}

fn place_of_value(words: &[String], name: &str) -> Option<usize> {
    words.windows(2).position(|pair| pair[0] == name).map(|at| at + 1)
}
