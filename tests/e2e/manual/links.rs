//! Links between pages, and the pages that the source names.

use std::{collections::BTreeSet, fs};

use super::markdown::Page;
use crate::support::*;

#[test]
fn every_link_leads_to_a_file_and_a_heading_that_exist() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in page.links().filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { page.path.clone().into() } else { page.folder().join(file) };
            let has_anchor = || Page::read(path.to_str().unwrap()).anchors().any(|it| it == anchor);
            if !(repository().join(&path).exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.path));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_readme_lists_every_page() {
    let readme = Page::read("README.md");
    let listed = BTreeSet::from_iter(readme.links());
    for page in Page::all().iter().filter(|page| page.path.starts_with("docs/")) {
        assert!(listed.contains(page.path.as_str()), "{}", page.path);
    }
}

#[test]
fn every_page_that_the_source_names_exists() {
    let folders = "broker client deploy launcher-shim proto scripts";
    let line = format!("cd '{}' && grep -rhoIE 'docs/[a-z/-]+\\.md' {folders}", repository().display());
    for path in Host::bare().run(&line).ok().lines() {
        assert!(fs::exists(repository().join(path)).unwrap(), "{path}");
    }
}
