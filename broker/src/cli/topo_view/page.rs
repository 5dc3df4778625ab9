//! Lines of a bounded width. All text is made plain here, since much of it comes from files.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::text::plain;

/// Below this nothing could be read, so lines overflow instead.
const MIN_WIDTH: usize = 20;

pub struct Page {
    text: String,
    pub width: usize,
}

impl Page {
    pub fn new(width: usize) -> Self {
        Self { text: String::new(), width: width.max(MIN_WIDTH) }
    }

    pub fn into_text(self) -> String {
        self.text
    }

    pub fn blank(&mut self) {
        self.text.push('\n');
    }

    pub fn line(&mut self, line: &str) {
        self.text += &clip(line.trim_end(), self.width);
        self.blank();
    }

    pub fn sentence(&mut self, sentence: &str) {
        self.flow(("", "  "), " ", sentence.split(' '));
    }

    /// A heading and phrases that stay whole.
    pub fn list(&mut self, heading: &str, phrases: impl Iterator<Item = String>) {
        let joined = phrases.collect::<Vec<_>>().join(";\n");
        self.flow(("", "  "), " ", std::iter::once(heading).chain(joined.lines()));
    }

    /// Puts as many fields on a line as fit. The margins are the first line's and the later ones'.
    pub fn flow<'a>(&mut self, margins: (&str, &str), gap: &str, mut fields: impl Iterator<Item = &'a str>) {
        let mut line = format!("{}{}", margins.0, plain(fields.next().unwrap_or_default()));
        for field in fields.map(plain) {
            if line.width() + gap.width() + field.width() <= self.width {
                line += gap;
            } else {
                self.line(&line);
                margins.1.clone_into(&mut line);
            }
            line += &field;
        }
        self.line(&line);
    }
}

/// Plain text, padded or cut to exactly `width` columns.
pub fn cell(text: &str, width: usize) -> String {
    let text = clip(text, width);
    format!("{text}{}", " ".repeat(width.saturating_sub(text.width())))
}

fn clip(text: &str, width: usize) -> String {
    let text = plain(text);
    if text.width() <= width {
        return text;
    }
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used < width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}
