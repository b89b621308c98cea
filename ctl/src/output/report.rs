//! Output for people. All text goes through a [`Cell`], which removes whatever could control the terminal.

use std::fmt::{Display, Write};
use std::time::SystemTime;

use anstyle::{AnsiColor, Style};
use harness_proto::{Digest, Timestamp};
use unicode_width::UnicodeWidthStr;

use crate::text::brief;

#[derive(Default)]
pub struct Report {
    lines: Vec<String>,
}

pub struct Cell {
    text: String,
    style: Style,
}

fn cell(text: &dyn Display, style: Style) -> Cell {
    let text = anstream::adapter::strip_str(&text.to_string()).to_string();
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    Cell { text: text.chars().map(|c| if c.is_control() || reorders(c) { ' ' } else { c }).collect(), style }
}

pub fn plain(text: impl Display) -> Cell {
    cell(&text, Style::new())
}

pub fn strong(text: impl Display) -> Cell {
    cell(&text, Style::new().bold())
}

pub fn dim(text: impl Display) -> Cell {
    cell(&text, Style::new().dimmed())
}

pub fn good(text: impl Display) -> Cell {
    cell(&text, AnsiColor::Green.on_default())
}

pub fn warning(text: impl Display) -> Cell {
    cell(&text, AnsiColor::Yellow.on_default())
}

pub fn bad(text: impl Display) -> Cell {
    cell(&text, AnsiColor::Red.on_default().bold())
}

/// Joins values with commas. With none the cell is empty, and a report leaves it out.
pub fn list(values: impl IntoIterator<Item = impl Display>) -> Cell {
    plain(values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(", "))
}

/// `in 15m` or `2h ago`.
pub fn relative(time: Timestamp) -> String {
    let now = Timestamp::from(SystemTime::now());
    if time > now { format!("in {}", brief(time.since(now))) } else { format!("{} ago", brief(now.since(time))) }
}

/// The start of a digest. For a receipt, `receipts show` takes it.
pub fn short(id: Digest) -> String {
    id.hex()[..12].to_owned()
}

/// The line under a list that was cut short.
pub fn more(next: Option<impl Display>) -> Report {
    next.map(|cursor| Report::line([dim(format_args!("There are more: add --cursor {cursor}"))])).unwrap_or_default()
}

/// A table, or the remark `if_empty` when it has no rows.
pub fn table_or<const N: usize>(if_empty: &str, headings: [&str; N], rows: impl Iterator<Item = [Cell; N]>) -> Report {
    let mut rows = rows.peekable();
    if rows.peek().is_none() { Report::line([dim(if_empty)]) } else { Report::default().table(headings, rows) }
}

impl Report {
    pub fn line(cells: impl IntoIterator<Item = Cell>) -> Self {
        Self::default().then(cells)
    }

    /// A command's own output, with its layout kept and its control characters removed.
    pub fn verbatim(text: &str) -> Self {
        let line = |line: &str| line.split('\t').map(|part| plain(part).text).collect::<Vec<_>>().join("\t");
        Self { lines: text.lines().map(line).collect() }
    }

    pub fn then(self, cells: impl IntoIterator<Item = Cell>) -> Self {
        self.push_line(Vec::from_iter(cells))
    }

    pub fn and(mut self, more: Report) -> Self {
        self.lines.extend(more.lines);
        self
    }

    /// A blank line and a heading.
    pub fn section(self, heading: impl Display) -> Self {
        self.then([]).then([strong(heading)])
    }

    /// Text of several lines, indented so that another's text can't pass for harnessctl's own.
    pub fn quote(mut self, text: &str) -> Self {
        self.lines.extend(text.lines().map(|line| format!("  {}", plain(line).text)));
        self
    }

    /// Indented names and values. Those with no value are left out.
    pub fn fields<'a>(self, fields: impl IntoIterator<Item = (&'a str, Cell)>) -> Self {
        self.push_fields(Vec::from_iter(fields))
    }

    /// Columns with no values are left out.
    pub fn table<const N: usize>(self, headings: [&str; N], rows: impl IntoIterator<Item = [Cell; N]>) -> Self {
        self.push_table(&headings, rows.into_iter().map(Vec::from).collect())
    }

    pub fn render(&self) -> String {
        self.lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
    }

    /// The text with no colours, for a model to read.
    pub fn unstyled(&self) -> String {
        anstream::adapter::strip_str(self.render().trim()).to_string()
    }

    // These take no type parameters, so that the hundreds of reports share one copy of each.
    fn push_line(mut self, cells: Vec<Cell>) -> Self {
        let cells = cells.into_iter().filter(|cell| !cell.text.is_empty());
        let styled: Vec<_> = cells.map(|Cell { text, style }| format!("{style}{text}{style:#}")).collect();
        self.lines.push(styled.join(" "));
        self
    }

    fn push_fields(self, fields: Vec<(&str, Cell)>) -> Self {
        let filled = fields.into_iter().filter(|(_, value)| !value.text.is_empty());
        self.push_aligned("  ", 2, filled.map(|(name, value)| vec![dim(name), value]).collect())
    }

    fn push_table(self, headings: &[&str], mut rows: Vec<Vec<Cell>>) -> Self {
        let heading = |(column, heading): (usize, &&str)| {
            dim(if rows.iter().any(|row| !row[column].text.is_empty()) { heading } else { "" })
        };
        let first = headings.iter().enumerate().map(heading).collect();
        rows.insert(0, first);
        self.push_aligned("", headings.len(), rows)
    }

    fn push_aligned(mut self, indent: &str, columns: usize, rows: Vec<Vec<Cell>>) -> Self {
        let width = |column: usize| rows.iter().map(|row| row[column].text.width()).max().unwrap_or(0);
        let widths: Vec<_> = (0..columns).map(width).collect();
        for row in rows {
            let mut line = indent.to_owned();
            for (Cell { text, style }, width) in row.iter().zip(widths.iter().copied()).filter(|(_, width)| *width > 0)
            {
                let _ = write!(line, "{style}{text}{style:#}{}", " ".repeat(width - text.width() + 2));
            }
            self.lines.push(line);
        }
        self
    }
}
