//! mpirun's `-np`, which clap would read as `-n p`.

use std::ffi::OsString;

/// The program's arguments, with `-n` for it. Only the first word that gives the ranks is ours: later ones are CMD's.
pub(super) fn accepting_np(mut words: Vec<OsString>) -> Vec<OsString> {
    let gives_ranks = |word: &str| word.starts_with("-n") || word.split('=').next() == Some("--ranks");
    if words.get(1).is_some_and(|command| command == "launch" || command == "plan")
        && let Some(word) = words.iter_mut().find(|word| word.to_str().is_some_and(gives_ranks))
        && word == "-np"
    {
        *word = "-n".into();
    }
    words
}
