//! A CSV file, as a program wrote it or as a spreadsheet saved it again.

use super::format::Problem;
use csv::{ReaderBuilder, StringRecord};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header may lie below a title.
const HEADER_ROWS: usize = 20;
/// A spreadsheet keeps this many digits of a number.
const KEPT_DIGITS: usize = 15;
const REMEDY: &str = "Import the file as rocprofv3 wrote it, or open it with that column as text";

pub struct Table<'a> {
    text: &'a str,
    rows: csv::Reader<&'a [u8]>,
    /// The names of the columns, in lower case and with underscores.
    header: Vec<String>,
    separator: u8,
    row: StringRecord,
    /// How many times had more digits than a spreadsheet keeps, and whether any of those digits is not zero.
    long_times: (u64, bool),
}

fn normalise(name: &str) -> String {
    name.trim().to_lowercase().replace([' ', '-'], "_")
}

impl<'a> Table<'a> {
    pub fn find(text: &'a str, is_header: impl Fn(&[String]) -> bool) -> Option<Self> {
        SEPARATORS.into_iter().find_map(|separator| {
            let mut rows = ReaderBuilder::new()
                .delimiter(separator)
                .has_headers(false)
                .flexible(true)
                .from_reader(text.as_bytes());
            let names =
                rows.records().take(HEADER_ROWS).flatten().map(|row| row.iter().map(normalise).collect());
            let header = { names }.find(|names: &Vec<_>| is_header(names))?;
            Some(Self { text, rows, header, separator, row: StringRecord::new(), long_times: (0, false) })
        })
    }

    pub fn has(&self, column: &str) -> bool {
        self.header.iter().any(|name| name.eq_ignore_ascii_case(column))
    }

    /// Moves to the next row with data, and returns false at the end. Files that were concatenated repeat their
    /// header.
    pub fn advance(&mut self) -> Result<bool, Problem> {
        while self.rows.read_record(&mut self.row).map_err(|error| Problem(None, error.to_string()))? {
            let mut cells = self.row.iter().map(str::trim);
            if cells.clone().all(str::is_empty)
                || cells.clone().zip(&self.header).all(|(cell, name)| normalise(cell) == *name)
            {
                continue;
            }
            if cells.by_ref().skip(self.header.len()).any(|cell| !cell.is_empty()) {
                return Err(self.problem(format!(
                    "it has {} cells, and the header has {}. A name may have lost its quotes",
                    self.row.len(),
                    self.header.len()
                )));
            }
            return Ok(true);
        }
        Ok(false)
    }

    pub fn problem(&self, what: String) -> Problem {
        let start = self.row.position().map_or(0, |position| position.byte() as usize);
        let blank = self.text[start..].len() - self.text[start..].trim_start_matches(['\r', '\n']).len();
        let before = &self.text[..start + blank];
        Problem(Some(1 + before.matches('\n').count().max(before.matches('\r').count()) as u64), what)
    }

    pub fn optional(&self, column: &str) -> Option<&str> {
        let index = self.header.iter().position(|name| name.eq_ignore_ascii_case(column))?;
        self.row.get(index).map(str::trim).filter(|cell| !cell.is_empty())
    }

    pub fn text(&self, column: &str) -> Result<&str, Problem> {
        self.optional(column).ok_or_else(|| match self.has(column) {
            true => self.problem(format!(
                "it has no {column}. If the file was cut short, or this row is a note or a total, remove it"
            )),
            false => {
                Problem(None, format!("it has no column {column}. Keep the columns that rocprofv3 wrote"))
            }
        })
    }

    /// A whole number, in decimal with or without groups of three, or in hexadecimal. `Agent 4` is 4.
    pub fn number(&self, column: &str) -> Result<u64, Problem> {
        let cell = self.text(column)?;
        let text = cell.to_lowercase();
        let text = text.trim_start_matches("agent").trim_start_matches(['\'', ' ']);
        let whole =
            [".0", ".00", ",0", ",00"].iter().find_map(|zeros| text.strip_suffix(zeros)).unwrap_or(text);
        let mut groups = whole.split([',', '.', ' ', '\'', '\u{a0}', '\u{202f}', '\u{2019}']).skip(1);
        let number = match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None if text.contains(|character: char| character.is_ascii_alphabetic() || character == '-') => {
                None
            }
            None => groups
                .all(|group| group.len() == 3)
                .then(|| whole.replace(|character: char| !character.is_ascii_digit(), "").parse().ok())
                .flatten(),
        };
        number.ok_or_else(|| match text.replace(',', ".").parse::<f64>() {
            Ok(_) if text.contains('e') => {
                self.problem(format!("a spreadsheet has rounded its {column} to {cell}. {REMEDY}"))
            }
            _ => self.problem(format!(
                "its {column} is `{}`, and not a whole number. {REMEDY}",
                &cell[..cell.floor_char_boundary(40)]
            )),
        })
    }

    /// 0 if the column or the cell is missing.
    pub fn number_or_zero(&self, column: &str) -> Result<u32, Problem> {
        self.optional(column).map_or(Ok(0), |_| self.number(column).map(|number| number as u32))
    }

    pub fn times(&mut self) -> Result<(u64, u64), Problem> {
        let (start, end) = (self.number("Start_Timestamp")?, self.number("End_Timestamp")?);
        if let Some(lost @ 1..) = (start.checked_ilog10().unwrap_or(0) as usize + 1).checked_sub(KEPT_DIGITS)
        {
            let has_digits = [start, end].iter().any(|time| time % 10u64.pow(lost as u32) != 0);
            self.long_times = (self.long_times.0 + 2, self.long_times.1 || has_digits);
        }
        if end < start || end >= 1 << 63 {
            return Err(self.problem(format!(
                "it starts at {start} and ends at {end}. If the file was cut short, remove this row"
            )));
        }
        Ok((start, end))
    }

    /// Whether too many times end in zeros for it to be chance.
    pub fn has_rounded_times(&self) -> bool {
        matches!(self.long_times, (4.., false))
    }

    pub fn decimal(&self, column: &str) -> Result<f64, Problem> {
        let cell = self.text(column)?;
        let text = cell.replace([' ', '\'', '\u{a0}', '\u{202f}', '\u{2019}'], "");
        let marks: Vec<_> = text.match_indices([',', '.']).collect();
        let point = match marks[..] {
            [] => None,
            // rocprofv3 writes a point and six decimals, and a spreadsheet drops the zeros at the end.
            [(at, mark)]
                if text.len() - at == 4
                    && (1..=3).contains(&at)
                    && (mark == ",") != (self.separator == b';')
                    && !text.starts_with('0') =>
            {
                return Err(
                    self.problem(format!("its {column} {cell} may have decimals or thousands. {REMEDY}"))
                );
            }
            [(_, first), .., (_, last)] if first == last => None,
            [.., (at, _)] => Some(at),
        };
        let (whole, fraction) = point.map_or((&*text, ""), |at| (&text[..at], &text[at + 1..]));
        let number =
            format!("{}{}{fraction}", whole.replace([',', '.'], ""), if point.is_some() { "." } else { "" })
                .parse();
        number.map_err(|_| {
            self.problem(format!(
                "its {column} is `{}`, and not a number. {REMEDY}",
                &cell[..cell.floor_char_boundary(40)]
            ))
        })
    }
}
