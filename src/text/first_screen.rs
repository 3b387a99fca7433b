//! The default report: the findings, and as much of the tables as then fits one screen.

use super::findings::findings;
use super::status::{footer, header};
use super::tables::{Section, sections};
use super::{Printer, memory};
use std::path::Path;
use taut_analysis::Summary;
use taut_analysis::findings::Kind;

const COLUMNS: usize = 100;
const LINES: usize = 45;
const FINDINGS: usize = 3;
const MOST_ROWS: usize = 10;
const FEWEST_ROWS: usize = 3;

pub fn first_screen(summary: &Summary, path: &Path) -> String {
    let mut top = Printer::plain().at_most(COLUMNS);
    header(&mut top, summary, path);
    top.gap();
    findings(&mut top, &summary.diagnosis, FINDINGS, true);
    // The tables of a hang would only show it again.
    let is_hung = summary.diagnosis.findings.iter().any(|finding| finding.kind == Kind::Hang);
    let is_out_of_memory = summary.diagnosis.findings.iter().any(|finding| finding.kind == Kind::OutOfMemory);
    let sections: Vec<Section> = match (is_hung, is_out_of_memory) {
        (true, _) => Vec::new(),
        (_, true) => vec![Box::new(|out, rows| memory::tables(out, &summary.memory, rows))],
        _ => sections(summary, true),
    };
    let screen = |(tables, rows): (usize, usize)| {
        let mut out = top.clone();
        sections[..tables].iter().for_each(|section| section(&mut out, rows));
        footer(&mut out, summary, true);
        out
    };
    let shorter = (FEWEST_ROWS..=MOST_ROWS).rev().map(|rows| (sections.len(), rows));
    let fewer = (1..=sections.len()).rev().map(|tables| (tables, FEWEST_ROWS));
    shorter
        .chain(fewer)
        .map(screen)
        .find(|out| out.line_count() <= LINES)
        .unwrap_or_else(|| screen((0, 0)))
        .finish()
}
