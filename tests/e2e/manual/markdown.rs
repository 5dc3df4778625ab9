//! Reads the manual's pages, as far as the tests need.

use std::{fs, path::Path};

use crate::support::repository;

pub struct Page {
    /// From the repository's root.
    pub path: String,
    /// The lines outside fenced blocks.
    pub prose: Vec<String>,
    pub blocks: Vec<Block>,
}

#[derive(Debug)]
pub struct Block {
    /// Such as `README.md:12`.
    pub place: String,
    pub language: String,
    /// What follows the language on the fence's line.
    pub tag: String,
    pub text: String,
}

impl Page {
    pub fn read(path: &str) -> Self {
        Self::parse(path, &fs::read_to_string(repository().join(path)).unwrap())
    }

    pub fn parse(path: &str, text: &str) -> Self {
        let mut page = Self { path: path.to_owned(), prose: Vec::new(), blocks: Vec::new() };
        let mut lines = (1..).zip(text.lines());
        while let Some((number, line)) = lines.next() {
            let Some(info) = line.trim_start().strip_prefix("```") else {
                page.prose.push(line.to_owned());
                continue;
            };
            let (language, tag) = info.split_once(' ').unwrap_or((info, ""));
            let inside = lines.by_ref().map(|(_, line)| line).take_while(|line| line.trim() != "```");
            page.blocks.push(Block {
                place: format!("{path}:{number}"),
                language: language.to_owned(),
                tag: tag.to_owned(),
                text: inside.flat_map(|line| [line, "\n"]).collect(),
            });
        }
        page
    }

    /// The README, the changelog and everything under `docs`.
    pub fn all() -> Vec<Self> {
        let mut pages = Vec::from(["README.md", "CHANGELOG.md"].map(Self::read));
        let mut folders = vec![repository().join("docs")];
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    folders.push(path);
                } else if path.extension().is_some_and(|extension| extension == "md") {
                    pages.push(Self::read(path.strip_prefix(repository()).unwrap().to_str().unwrap()));
                }
            }
        }
        pages
    }

    pub fn folder(&self) -> &Path {
        Path::new(&self.path).parent().unwrap()
    }

    pub fn links(&self) -> impl Iterator<Item = &str> {
        self.prose.iter().flat_map(|line| line.split("](").skip(1)).filter_map(|rest| rest.split(')').next())
    }

    /// As GitHub makes them from the headings.
    pub fn anchors(&self) -> impl Iterator<Item = String> {
        self.prose.iter().filter(|line| line.starts_with('#')).map(|line| {
            let heading = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            heading.chars().filter(|&letter| letter.is_alphanumeric() || "-_".contains(letter)).collect()
        })
    }
}
