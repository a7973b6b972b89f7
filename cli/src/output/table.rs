//! Aligned columns with no borders: a row is one line, for `grep`.

use std::fmt::Display;

use comfy_table::presets::NOTHING;

use super::Escaped;

/// The spaces before and after each cell.
const PADDING: (u16, u16) = (0, 2);

pub(crate) struct Table(comfy_table::Table);

impl Table {
    pub(crate) fn new(header: &[&str]) -> Self {
        let mut table = Self::without_header();
        table.0.set_header(header);
        table.pad_columns();
        table
    }

    /// A name and a value on each line.
    pub(crate) fn key_values(pairs: &[(&str, &dyn Display)]) -> Self {
        let mut table = Self::without_header();
        pairs.iter().for_each(|(name, value)| table.row(&[name, value]));
        table
    }

    /// Escapes each cell, so that no user's text can end the row or command the terminal.
    pub(crate) fn row(&mut self, cells: &[&dyn Display]) {
        self.0.add_row(cells.iter().map(|cell| Escaped(&cell.to_string()).to_string()));
        self.pad_columns();
    }

    pub(crate) fn render(&self, has_bold_header: bool) -> String {
        let text = self.0.trim_fmt() + "\n";
        match text.split_once('\n') {
            Some((header, rows)) if has_bold_header && self.0.header().is_some() => {
                format!("\x1b[1m{header}\x1b[0m\n{rows}")
            }
            _ => text,
        }
    }

    fn without_header() -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(NOTHING);
        Self(table)
    }

    fn pad_columns(&mut self) {
        for column in self.0.column_iter_mut() {
            column.set_padding(PADDING);
        }
    }
}

/// Of several tables, those that have no rows are left out.
pub(super) fn render(tables: &[Table], has_bold_headers: bool) -> String {
    let shown = tables.iter().filter(|table| tables.len() == 1 || !table.0.is_empty());
    shown.map(|table| table.render(has_bold_headers)).collect::<Vec<_>>().join("\n")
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

    #[test]
    fn wide_characters_take_two_columns() {
        let mut table = Table::new(&["GROUP", "N"]);
        for group in ["注文処理", "🚀x", "👍🏽", "plain"] {
            table.row(&[&group, &1]);
        }
        let expected = ["GROUP     N", "注文処理  1", "🚀x       1", "👍🏽        1", "plain     1"];
        assert_eq!(Vec::from_iter(table.render(false).lines()), expected);
    }

    #[test]
    fn a_long_cell_stays_whole_on_its_line() {
        // Escaped, the longest id that the protocol allows is wider than 16 bits can count.
        let id = "\x1b ".repeat(16_383);
        let mut table = Table::new(&["GROUP", "N"]);
        table.row(&[&id, &1]);
        let text = table.render(false);
        assert_eq!(text.lines().count(), 2);
        assert!(text.contains(Escaped(&id).to_string().trim_end()));
    }

    #[test]
    fn only_a_table_that_stands_alone_is_shown_without_rows() {
        let empty = || Table::new(&["A", "B"]);
        assert_eq!(render(&[empty()], true), "\x1b[1mA  B\x1b[0m\n");
        assert_eq!(render(&[Table::key_values(&[("Id", &7)]), empty()], true), "Id  7\n");
    }
}
