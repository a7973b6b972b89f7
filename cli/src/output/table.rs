//! Aligned columns, for people.

use std::fmt::Display;

use super::Escaped;

pub(crate) struct Table {
    has_heading: bool,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn new(heading: &[&str]) -> Self {
        Self {
            has_heading: true,
            rows: vec![heading.iter().map(|&name| name.to_owned()).collect()],
        }
    }

    /// A name and a value on each line.
    pub(crate) fn of_facts(facts: &[(&str, &dyn Display)]) -> Self {
        let mut table = Self { has_heading: false, rows: Vec::new() };
        facts.iter().for_each(|(name, value)| table.row(&[name, value]));
        table
    }

    pub(crate) fn row(&mut self, cells: &[&dyn Display]) {
        self.rows.push(cells.iter().map(|cell| Escaped(&cell.to_string()).to_string()).collect());
    }

    pub(crate) fn render(&self, bold: bool) -> String {
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<_> = (0..self.rows.first().map_or(0, Vec::len)).filter_map(width).collect();
        let mut text = String::new();
        for (index, row) in self.rows.iter().enumerate() {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(&widths) {
                line += cell;
                line += &" ".repeat(width + 2 - cell.chars().count());
            }
            let (on, off) = if bold && self.has_heading && index == 0 {
                ("\x1b[1m", "\x1b[0m")
            } else {
                ("", "")
            };
            text.extend([on, line.trim_end(), off, "\n"]);
        }
        text
    }
}

/// Of several tables, those that have only a heading are left out.
pub(super) fn render(tables: &[Table], bold: bool) -> String {
    let shown = tables
        .iter()
        .filter(|table| tables.len() == 1 || table.rows.len() > table.has_heading.into());
    shown.map(|table| table.render(bold)).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_after_escaping() {
        let mut table = Table::new(&["GROUP", "N"]);
        table.row(&[&"é\n\x1b", &1]);
        assert_eq!(table.render(false), "GROUP      N\né\\n\\u{1b}  1\n");
    }
}
