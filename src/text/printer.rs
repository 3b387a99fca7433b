//! Lines and tables. All text passes through here, so that no name can send escape sequences to the terminal.

use super::names::{cut_middle, fit};
use taut_formats::printable;
use terminal_size::{Width, terminal_size};
use unicode_width::UnicodeWidthStr;

const WIDTH_OFF_A_TERMINAL: usize = 160;
const NARROWEST_NAME: usize = 24;
const COLUMN_GAP: usize = 2;

#[derive(Clone)]
pub struct Printer {
    text: String,
    prefix: &'static str,
    pub width: usize,
    /// Every line is wrapped, and not only paragraphs.
    wraps: bool,
}

impl Printer {
    pub fn plain() -> Self {
        Self::with_prefix("")
    }

    pub fn with_prefix(prefix: &'static str) -> Self {
        let width =
            terminal_size().map_or(WIDTH_OFF_A_TERMINAL, |(Width(columns), _)| usize::from(columns).max(60));
        Self { text: String::new(), prefix, width, wraps: false }
    }

    /// For the first screen, which has no longer line than this.
    pub fn at_most(self, width: usize) -> Self {
        Self { width: self.width.min(width), wraps: true, ..self }
    }

    pub fn text_width(&self) -> usize {
        self.width - self.prefix.len()
    }

    pub fn line_count(&self) -> usize {
        self.text.lines().count()
    }

    pub fn line(&mut self, line: &str) {
        if self.wraps && printable(line).trim_end().width() > self.text_width() {
            self.paragraph(line)
        } else {
            self.put(line)
        }
    }

    fn put(&mut self, line: &str) {
        self.text.extend([self.prefix, printable(line).trim_end(), "\n"]);
    }

    /// Wraps the text between words where it is too wide.
    pub fn paragraph(&mut self, text: &str) {
        self.indented("", text);
    }

    /// A paragraph that starts with `first`, and whose further lines are indented as far.
    pub fn indented(&mut self, first: &str, text: &str) {
        let (mut line, indent, width) = (first.to_owned(), " ".repeat(first.len().max(2)), self.text_width());
        for word in printable(text).split(' ').map(|word| cut_middle(word, width - indent.len())) {
            if !line.trim().is_empty() && line.width() + word.width() > width {
                self.put(&std::mem::replace(&mut line, indent.clone()));
            }
            line.extend([&word, " "]);
        }
        self.put(&line);
    }

    pub fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// A table with no rows is left out.
    pub fn table(&mut self, Table { rows, is_text }: Table) {
        if rows.len() == 1 {
            return;
        }
        let widest =
            |column: usize| rows.iter().map(|row| printable(&row[column]).width()).max().unwrap_or(0);
        let mut widths: Vec<_> = (0..is_text.len()).map(|column| widest(column).min(self.width)).collect();
        while widths.iter().map(|width| width + COLUMN_GAP).sum::<usize>() > self.width + COLUMN_GAP {
            let texts = widths
                .iter_mut()
                .zip(&is_text)
                .filter(|(width, is_text)| **is_text && **width > NARROWEST_NAME);
            let Some((width, _)) = texts.max() else { break };
            *width -= 1;
        }
        self.gap();
        for row in &rows {
            let cell = |((text, &width), &is_text): ((&String, &usize), &bool)| {
                let text = fit(text, width);
                let padding = " ".repeat(width.saturating_sub(text.width()));
                if is_text { text + &padding } else { padding + &text }
            };
            self.put(
                &row.iter()
                    .zip(&widths)
                    .zip(&is_text)
                    .map(cell)
                    .collect::<Vec<_>>()
                    .join(&" ".repeat(COLUMN_GAP)),
            );
        }
    }

    /// Shows at most `limit` of `items`, and says how many more there are.
    pub fn top<T>(&mut self, mut table: Table, items: Vec<T>, limit: usize, row: impl Fn(T) -> Vec<String>) {
        let more = items.len().saturating_sub(limit);
        items.into_iter().take(limit).for_each(|item| table.row(row(item)));
        self.table(table);
        if more > 0 {
            self.line(&format!("  … {} more", super::units::count(more as u64)));
        }
    }

    pub fn finish(self) -> String {
        self.text
    }
}

pub struct Table {
    rows: Vec<Vec<String>>,
    is_text: Vec<bool>,
}

impl Table {
    /// A heading that starts with `<` marks a column of text, which is aligned left and may be shortened.
    pub fn new<'a>(headings: impl IntoIterator<Item = &'a str>) -> Self {
        Self::with_columns(
            headings.into_iter().map(|text| (text.trim_start_matches('<').into(), text.starts_with('<'))),
        )
    }

    /// Each heading, and whether its column is of text.
    pub fn with_columns(columns: impl Iterator<Item = (String, bool)>) -> Self {
        let (headings, is_text) = columns.unzip();
        Self { rows: vec![headings], is_text }
    }

    pub fn row(&mut self, cells: impl Into<Vec<String>>) {
        self.rows.push(cells.into());
    }
}
