//! Tables that fit the terminal, and stay plain and whole in a pipe.

use std::{collections::BTreeMap, env, io};

use comfy_table::{
    Attribute, Cell, CellAlignment, Color, ColumnConstraint, ContentArrangement, Row, Table, presets,
};
use unicode_width::UnicodeWidthStr;

use crate::text;

const GAP: u16 = 2;
/// The last column wraps, down to this width, before another is dropped.
const WRAPS_DOWN_TO: usize = 18;
/// A column that is dropped at least this readily goes before the last is left less than `ROOMY`.
const DISPENSABLE: u8 = 5;
const ROOMY: usize = 48;
/// About how much of the last column an abridged row shows.
const WRAPPED_TEXT: usize = 100;
const ELLIPSIS: &str = "...";
/// The columns that are aligned to the right.
const FIGURES: &[&str] = &[
    "GPU",
    "HELD",
    "IDLE",
    "MAX WAIT",
    "MEAN WAIT",
    "MEMORY",
    "RANKS",
    "SHARE",
    "STARTED",
    "USED",
    "UTIL",
    "WAITED",
];

#[derive(Clone, Copy)]
pub(super) struct Screen {
    /// `None` for a pipe, whose lines are never wrapped or cut.
    pub width: Option<u16>,
    /// `None` where the cursor cannot be moved.
    pub height: Option<u16>,
    pub colour: bool,
}

pub(super) struct Sheet {
    /// Each title, and how readily the column is dropped on a narrow terminal. 0: never.
    columns: Vec<(&'static str, u8)>,
    is_abridged: bool,
    rows: Vec<(Vec<String>, Option<Highlight>)>,
    /// By row: a column, and the whole name whose label that cell starts with.
    names: BTreeMap<usize, (usize, String)>,
}

/// A column, and its colour.
type Highlight = (usize, Color);

pub(super) fn colour_is_wanted() -> bool {
    env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) && !terminal_is_dumb()
}

fn terminal_is_dumb() -> bool {
    env::var_os("TERM").is_some_and(|term| term == "dumb")
}

impl Screen {
    pub(super) fn of_stdout() -> Self {
        let size = rustix::termios::tcgetwinsize(io::stdout()).ok();
        Self {
            width: size.map(|size| size.ws_col).filter(|&columns| columns > 0),
            height: size.map(|size| size.ws_row).filter(|&rows| rows > 0 && !terminal_is_dumb()),
            colour: size.is_some() && colour_is_wanted(),
        }
    }

    pub(super) fn paragraph(self, words: &str) -> String {
        let mut table = self.table();
        table.add_row([text::plain(words)]);
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 0)));
        table.trim_fmt() + "\n"
    }

    /// Escapes a name, and cuts it so that one long name does not crowd out the other columns.
    pub(super) fn label(self, name: &str) -> String {
        self.label_with(name, 0)
    }

    fn label_with(self, name: &str, spare: usize) -> String {
        let room = self.width.map_or(usize::MAX, |width| usize::from(width / 5).clamp(10, 40) + spare);
        text::shorten(&text::plain(name), room)
    }

    fn table(self) -> Table {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).force_no_tty().style_text_only();
        table.set_truncation_indicator(ELLIPSIS);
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
    pub(super) fn new(columns: &[(&'static str, u8)]) -> Self {
        Self { columns: columns.to_vec(), is_abridged: false, rows: Vec::new(), names: BTreeMap::new() }
    }

    /// On a terminal, each row is cut after a few lines.
    pub(super) fn abridged(columns: &[(&'static str, u8)]) -> Self {
        Self { is_abridged: true, ..Self::new(columns) }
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

    /// The cell starts with this name's label, which grows into whatever width the table leaves unused.
    pub(super) fn name_last_row(&mut self, column: usize, name: &str) {
        self.names.insert(self.rows.len().saturating_sub(1), (column, name.to_owned()));
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn truncate(&mut self, rows: usize) {
        self.rows.truncate(rows);
    }

    pub(super) fn render(&self, screen: Screen) -> String {
        let (shown, last_width) = self.arrange(screen);
        let mut table = screen.table();
        let title = |&column: &usize| Cell::new(self.columns[column].0).add_attribute(Attribute::Bold);
        table.set_header(shown.iter().map(title));
        let spare =
            last_width.zip(shown.last()).map_or(0, |(left, &last)| left.saturating_sub(self.width(last)));
        for (index, (cells, highlight)) in self.rows.iter().enumerate() {
            let mut cells = cells.clone();
            if let Some((column, name)) = self.names.get(&index)
                && let Some(rest) = cells[*column].strip_prefix(&screen.label(name))
            {
                cells[*column] = screen.label_with(name, spare) + rest;
            }
            let mut row = Row::from(shown.iter().map(|&column| match highlight {
                Some((highlighted, colour)) if *highlighted == column => {
                    Cell::new(&cells[column]).fg(*colour)
                }
                _ => Cell::new(&cells[column]),
            }));
            if self.is_abridged {
                row.max_height(last_width.map_or(3, |width| WRAPPED_TEXT.div_ceil(width).min(3)));
            }
            table.add_row(row);
        }
        for (index, column) in table.column_iter_mut().enumerate() {
            let is_last = index + 1 == shown.len();
            column.set_padding((0, if is_last { 0 } else { GAP }));
            if FIGURES.contains(&self.columns[shown[index]].0) {
                column.set_cell_alignment(CellAlignment::Right);
            }
            if last_width.is_some() && !is_last {
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        table.trim_fmt() + "\n"
    }

    fn content_width(&self, column: usize) -> usize {
        self.rows.iter().map(|(cells, _)| cells[column].width()).max().unwrap_or(0)
    }

    fn width(&self, column: usize) -> usize {
        self.content_width(column).max(self.columns[column].0.len())
    }

    /// The columns that have content and fit, and the width that is left for the last of them.
    /// That is `None` on a terminal so narrow that all must wrap.
    fn arrange(&self, screen: Screen) -> (Vec<usize>, Option<usize>) {
        let width = |column: usize| self.width(column);
        let available = screen.width.map_or(usize::MAX, usize::from);
        let left_for_last = |shown: &[usize]| {
            let (&last, others) = shown.split_last()?;
            let taken = others.iter().map(|&column| width(column) + usize::from(GAP)).sum();
            let has_extras = shown.iter().any(|&column| self.columns[column].1 >= DISPENSABLE);
            let wanted = width(last).min(if has_extras { ROOMY } else { WRAPS_DOWN_TO });
            available.checked_sub(taken).filter(|&left| left >= wanted)
        };
        let drop_order = |column: &usize| self.columns[*column].1;
        let mut shown: Vec<usize> =
            (0..self.columns.len()).filter(|&column| self.content_width(column) > 0).collect();
        while left_for_last(&shown).is_none()
            && let Some(dropped) = shown.iter().copied().max_by_key(drop_order)
            && drop_order(&dropped) > 0
        {
            shown.retain(|&column| column != dropped);
        }
        let left = left_for_last(&shown);
        (shown, left)
    }
}
