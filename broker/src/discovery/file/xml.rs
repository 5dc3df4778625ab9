//! Reads an XML file within limits, so that the readers may recurse and collect freely.

use std::{fs::File, io::Read, os::unix::fs::OpenOptionsExt, path::Path};

use roxmltree::{Document, Node, ParsingOptions};

use crate::discovery::FileProblem;

const MAX_MEBIBYTES: u64 = 16;
const MAX_NODES: u32 = 1_000_000;
const MAX_DEPTH: usize = 64;
const MAX_ATTRIBUTES: usize = 256;
const MAX_PCI_FUNCTIONS: usize = 8192;

pub fn read_text(path: &Path) -> Result<String, FileProblem> {
    // Opening a pipe would wait for a writer, and opening a device may act on it.
    if !path.metadata()?.is_file() {
        return Err(FileProblem::NotAFile);
    }
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let (mut bytes, limit) = (Vec::new(), MAX_MEBIBYTES << 20);
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(FileProblem::PastLimit(format!("{MAX_MEBIBYTES} MiB")));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

pub fn parse(text: &str) -> Result<Document<'_>, FileProblem> {
    let past = |limit: usize, what| Err(FileProblem::PastLimit(format!("{limit} {what}")));
    // Neither format declares entities, and they can expand without bound.
    if text.contains("<!ENTITY") {
        return Err(FileProblem::OtherXml);
    }
    // The parser compares each of an element's attributes with all the others.
    let tags = text.split('<').filter(|tag| !tag.starts_with('!'));
    if tags.map(|tag| tag.matches('=').count()).any(|attributes| attributes > MAX_ATTRIBUTES) {
        return past(MAX_ATTRIBUTES, "attributes on an element");
    }

    let options = ParsingOptions { allow_dtd: true, nodes_limit: MAX_NODES, ..ParsingOptions::default() };
    let document = match Document::parse_with_options(text.trim_start(), options) {
        Ok(document) => document,
        Err(roxmltree::Error::NodesLimitReached) => return past(MAX_NODES as usize, "XML nodes"),
        Err(error) => return Err(FileProblem::NotXml(error.to_string().chars().take(120).collect())),
    };
    if document.descendants().any(|node| node.ancestors().nth(MAX_DEPTH).is_some()) {
        return past(MAX_DEPTH, "levels of nesting");
    }
    let is_function = |node: &Node| node.has_tag_name("pci") || node.has_attribute("pci_busid");
    if document.descendants().filter(is_function).count() > MAX_PCI_FUNCTIONS {
        return past(MAX_PCI_FUNCTIONS, "PCI functions");
    }
    Ok(document)
}

pub fn children<'a>(parent: Node<'a, 'a>, tag: &'static str) -> impl Iterator<Item = Node<'a, 'a>> {
    parent.children().filter(move |child| child.has_tag_name(tag))
}

/// An attribute that may be absent, but not malformed.
pub fn optional<T>(
    node: Node,
    attribute: &'static str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, FileProblem> {
    node.has_attribute(attribute).then(|| required(node, attribute, parse)).transpose()
}

pub fn required<T>(
    node: Node,
    attribute: &'static str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<T, FileProblem> {
    node.attribute(attribute).map(str::trim).and_then(parse).ok_or_else(|| {
        let line = node.document().text_pos_at(node.range().start).row;
        FileProblem::Attribute { line, attribute }
    })
}
