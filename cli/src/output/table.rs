//! Aligned columns with no borders: a row is one line, for `grep`.

use std::fmt::Display;
use std::io::Write;

use tabwriter::TabWriter;

use super::Escaped;

pub(crate) struct Table {
    header: Option<String>,
    /// A line for each row, with tabs between its cells.
    rows: String,
}

impl Table {
    pub(crate) fn new(header: &[&str]) -> Self {
        Self { header: Some(header.join("\t") + "\n"), rows: String::new() }
    }

    /// A name and a value on each line.
    pub(crate) fn key_values(pairs: &[(&str, &dyn Display)]) -> Self {
        let mut table = Self { header: None, rows: String::new() };
        pairs.iter().for_each(|(name, value)| table.row(&[name, value]));
        table
    }

    /// Escapes each cell, so that no user's text can end a cell or a row, or command the terminal.
    pub(crate) fn row(&mut self, cells: &[&dyn Display]) {
        let cells = Vec::from_iter(cells.iter().map(|it| Escaped(&it.to_string()).to_string()));
        self.rows += &(cells.join("\t") + "\n");
    }

    pub(crate) fn render(&self, has_bold_header: bool) -> String {
        let mut writer = TabWriter::new(Vec::new()).minwidth(0).padding(2);
        let header = self.header.as_deref().unwrap_or_default();
        write!(writer, "{header}{}", self.rows).expect("a vector takes any bytes");
        let bytes = writer.into_inner().expect("a vector takes any bytes");
        let text = String::from_utf8(bytes).expect("only spaces were added to text");
        match text.split_once('\n') {
            Some((header, rows)) if has_bold_header && self.header.is_some() => {
                format!("\x1b[1m{header}\x1b[0m\n{rows}")
            }
            _ => text,
        }
    }
}

/// Of several tables, those that have no rows are left out.
pub(super) fn render(tables: &[Table], has_bold_headers: bool) -> String {
    let shown = tables.iter().filter(|table| tables.len() == 1 || !table.rows.is_empty());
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
    fn a_tab_does_not_start_another_cell() {
        assert_eq!(Table::key_values(&[("Id", &"a\tb")]).render(false), "Id  a\\tb\n");
    }

    #[test]
    fn wide_characters_take_two_columns() {
        let mut table = Table::new(&["GROUP", "N"]);
        for group in ["注文処理", "🚀x", "🇳🇴", "plain"] {
            table.row(&[&group, &1]);
        }
        let expected = ["GROUP     N", "注文処理  1", "🚀x       1", "🇳🇴        1", "plain     1"];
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
