//! Tables that fit the terminal, and stay plain in a pipe.

use std::{env, io};

use comfy_table::{Attribute, Cell, Color, ColumnConstraint, ContentArrangement, Table, presets};
use unicode_width::UnicodeWidthStr;

use crate::text;

const GAP: u16 = 2;
/// The last column wraps, down to this width, before another is dropped.
const WRAPS_DOWN_TO: usize = 18;

#[derive(Clone, Copy)]
pub(super) struct Screen {
    /// `None` for a pipe, whose lines are never wrapped.
    pub width: Option<u16>,
    pub height: Option<u16>,
    pub colour: bool,
}

pub(super) struct Sheet {
    /// Each title, and how readily the column is dropped on a narrow terminal. 0: never.
    columns: &'static [(&'static str, u8)],
    rows: Vec<(Vec<String>, Option<Highlight>)>,
}

/// A column, and its colour.
type Highlight = (usize, Color);

pub(super) fn colour_is_wanted() -> bool {
    env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|term| term != "dumb")
}

impl Screen {
    pub(super) fn of_stdout() -> Self {
        let size = rustix::termios::tcgetwinsize(io::stdout()).ok();
        Self {
            width: size.map(|size| size.ws_col).filter(|&columns| columns > 0),
            height: size.map(|size| size.ws_row).filter(|&rows| rows > 0),
            colour: size.is_some() && colour_is_wanted(),
        }
    }

    pub(super) fn paragraph(self, words: &str) -> String {
        let mut table = self.table();
        table.add_row([text::plain(words)]);
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 0)));
        table.trim_fmt() + "\n"
    }

    fn table(self) -> Table {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).force_no_tty().style_text_only();
        if let Some(width) = self.width {
            table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
        }
        if self.colour {
            table.enforce_styling();
        }
        table
    }
}

impl Sheet {
    pub(super) fn new(columns: &'static [(&'static str, u8)]) -> Self {
        Self { columns, rows: Vec::new() }
    }

    /// Every cell is escaped here, so nobody's text can act on the terminal.
    pub(super) fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push((cells.into_iter().map(|cell| text::plain(&cell)).collect(), None));
    }

    pub(super) fn colour_last_row(&mut self, column: usize, colour: Color) {
        if let Some((_, highlight)) = self.rows.last_mut() {
            *highlight = Some((column, colour));
        }
    }

    /// Leaves out the columns that are empty or do not fit.
    pub(super) fn render(&self, screen: Screen) -> String {
        let content_width =
            |column: usize| self.rows.iter().map(|(cells, _)| cells[column].width()).max().unwrap_or(0);
        let mut shown: Vec<usize> =
            (0..self.columns.len()).filter(|&column| content_width(column) > 0).collect();
        let fits = |shown: &[usize]| {
            let width = |&column: &usize| {
                let cap = if Some(&column) == shown.last() { WRAPS_DOWN_TO } else { usize::MAX };
                content_width(column).min(cap).max(self.columns[column].0.len()) + usize::from(GAP)
            };
            screen.width.is_none_or(|available| shown.iter().map(width).sum::<usize>() <= available.into())
        };
        while !fits(&shown)
            && let Some(dropped) = shown
                .iter()
                .copied()
                .filter(|&column| self.columns[column].1 > 0)
                .max_by_key(|&column| self.columns[column].1)
        {
            shown.retain(|&column| column != dropped);
        }

        let mut table = screen.table();
        table.set_header(
            shown.iter().map(|&column| Cell::new(self.columns[column].0).add_attribute(Attribute::Bold)),
        );
        for (cells, highlight) in &self.rows {
            table.add_row(shown.iter().map(|&column| match highlight {
                Some((highlighted, colour)) if *highlighted == column => {
                    Cell::new(&cells[column]).fg(*colour)
                }
                _ => Cell::new(&cells[column]),
            }));
        }
        let only_last_wraps = fits(&shown);
        for (index, column) in table.column_iter_mut().enumerate() {
            let is_last = index + 1 == shown.len();
            column.set_padding((0, if is_last { 0 } else { GAP }));
            if only_last_wraps && !is_last {
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        table.trim_fmt() + "\n"
    }
}
