//! Output for people. All text goes through a [`Cell`], so none of it can drive the terminal.

use std::fmt::{Display, Write};
use std::time::SystemTime;

use anstyle::{AnsiColor, Style};
use harness_proto::{Span, Timestamp};
use unicode_width::UnicodeWidthStr;

#[derive(Default)]
pub struct Report {
    lines: Vec<String>,
}

pub struct Cell {
    text: String,
    style: Style,
}

fn cell(text: impl Display, style: Style) -> Cell {
    let text = anstream::adapter::strip_str(&text.to_string()).to_string();
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    Cell { text: text.chars().map(|c| if c.is_control() || reorders(c) { ' ' } else { c }).collect(), style }
}

pub fn plain(text: impl Display) -> Cell {
    cell(text, Style::new())
}

pub fn strong(text: impl Display) -> Cell {
    cell(text, Style::new().bold())
}

pub fn dim(text: impl Display) -> Cell {
    cell(text, Style::new().dimmed())
}

pub fn good(text: impl Display) -> Cell {
    cell(text, AnsiColor::Green.on_default())
}

pub fn warning(text: impl Display) -> Cell {
    cell(text, AnsiColor::Yellow.on_default())
}

pub fn bad(text: impl Display) -> Cell {
    cell(text, AnsiColor::Red.on_default().bold())
}

/// Empty for no values, which leaves a field out.
pub fn list(values: impl IntoIterator<Item = impl Display>) -> Cell {
    plain(values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(", "))
}

pub fn count(number: impl Display, thing: &str) -> String {
    let number = number.to_string();
    format!("{number} {thing}{}", if number == "1" { "" } else { "s" })
}

/// A span in its largest unit: `40s`, `15m`.
pub fn brief(span: Span) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m")];
    let (size, unit) = units.into_iter().find(|(size, _)| span.0 >= size - size / 100).unwrap_or((1000, "s"));
    format!("{}{unit}", (span.0 + size / 2) / size)
}

/// `in 15m` or `2h ago`.
pub fn relative(time: Timestamp) -> String {
    let now = Timestamp::from(SystemTime::now());
    if time > now { format!("in {}", brief(time.since(now))) } else { format!("{} ago", brief(now.since(time))) }
}

/// The line under a list that was cut short.
pub fn more(next: Option<impl Display>) -> Report {
    next.map(|cursor| Report::line([dim(format_args!("There are more: add --cursor {cursor}"))])).unwrap_or_default()
}

impl Report {
    pub fn line(cells: impl IntoIterator<Item = Cell>) -> Self {
        Self::default().then(cells)
    }

    /// A command's own output, with its layout and nothing that could drive the terminal.
    pub fn verbatim(text: &str) -> Self {
        let line = |line: &str| line.split('\t').map(|part| plain(part).text).collect::<Vec<_>>().join("\t");
        Self { lines: text.lines().map(line).collect() }
    }

    pub fn then(mut self, cells: impl IntoIterator<Item = Cell>) -> Self {
        let cells = cells.into_iter().filter(|cell| !cell.text.is_empty());
        self.lines
            .push(cells.map(|Cell { text, style }| format!("{style}{text}{style:#}")).collect::<Vec<_>>().join(" "));
        self
    }

    pub fn and(mut self, more: Report) -> Self {
        self.lines.extend(more.lines);
        self
    }

    /// A blank line and a heading.
    pub fn section(self, heading: impl Display) -> Self {
        self.then([]).then([strong(heading)])
    }

    /// Text of several lines, indented so that it can't pass for ours.
    pub fn quote(mut self, text: &str) -> Self {
        self.lines.extend(text.lines().map(|line| format!("  {}", plain(line).text)));
        self
    }

    /// Indented names and values. Those with no value are left out.
    pub fn fields<'a>(self, fields: impl IntoIterator<Item = (&'a str, Cell)>) -> Self {
        let rows =
            fields.into_iter().filter(|(_, value)| !value.text.is_empty()).map(|(name, value)| [dim(name), value]);
        self.aligned("  ", rows.collect())
    }

    /// Columns with no values are left out.
    pub fn table<const N: usize>(self, headings: [&str; N], rows: impl IntoIterator<Item = [Cell; N]>) -> Self {
        let mut rows: Vec<_> = rows.into_iter().collect();
        let headings = std::array::from_fn(|column| {
            dim(if rows.iter().any(|row| !row[column].text.is_empty()) { headings[column] } else { "" })
        });
        rows.insert(0, headings);
        self.aligned("", rows)
    }

    pub fn render(&self) -> String {
        self.lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
    }

    /// For a model to read.
    pub fn unstyled(&self) -> String {
        anstream::adapter::strip_str(self.render().trim()).to_string()
    }

    fn aligned<const N: usize>(mut self, indent: &str, rows: Vec<[Cell; N]>) -> Self {
        let widths: [usize; N] =
            std::array::from_fn(|column| rows.iter().map(|row| row[column].text.width()).max().unwrap_or(0));
        for row in rows {
            let mut line = indent.to_owned();
            for (Cell { text, style }, width) in row.iter().zip(widths).filter(|(_, width)| *width > 0) {
                let _ = write!(line, "{style}{text}{style:#}{}", " ".repeat(width - text.width() + 2));
            }
            self.lines.push(line);
        }
        self
    }
}
