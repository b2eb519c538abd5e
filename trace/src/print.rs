//! A report as text, as CSV and as JSON.

use std::io::{Result, Write};

use serde_json::to_writer;

use crate::Report;
use crate::table::{Cell, Table};

/// C++ names can fill a screen.
const MOST_CHARACTERS: usize = 120;

impl Report<'_> {
    /// A summary shows its `top` rows. What matters most comes last, where a terminal stops.
    pub fn write_text(&self, sink: &mut dyn Write, top: usize) -> Result<()> {
        for table in &self.tables {
            write_table(sink, table, if table.is_log { usize::MAX } else { top })?;
        }
        self.verdicts.iter().try_for_each(|it| writeln!(sink, "smcc: {}", tame(it)))?;
        self.warnings.iter().try_for_each(|it| writeln!(sink, "smcc: warning: {}", tame(it)))
    }

    /// One table with the columns of all, after one that tells which a row is from.
    pub fn write_csv(&self, sink: &mut dyn Write) -> Result<()> {
        let mut keys = vec!["table"];
        for column in self.tables.iter().flat_map(|it| &it.columns) {
            keys.extend((!keys.contains(&&*column.key)).then_some(&*column.key));
        }
        let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(sink);
        writer.write_record(keys.iter().map(|it| [formula_guard(it), it].concat()))?;
        for table in &self.tables {
            let place = |key: &&str| table.columns.iter().position(|it| it.key == *key);
            let places: Vec<_> = keys[1..].iter().map(place).collect();
            for row in table.rows() {
                let cell = |place: &Option<usize>| match place.map_or(&Cell::Empty, |it| &row[it]) {
                    Cell::Text(text) => Cell::text([formula_guard(text), text].concat()),
                    other => other.clone(),
                };
                writer.serialize((table.key, Vec::from_iter(places.iter().map(cell))))?;
            }
        }
        writer.flush()
    }

    /// With a line for each row.
    pub fn write_json(&self, sink: &mut dyn Write) -> Result<()> {
        sink.write_all(b"{\"format\":1,\"verdicts\":")?;
        to_writer(&mut *sink, &self.verdicts)?;
        sink.write_all(b",\n\"warnings\":")?;
        to_writer(&mut *sink, &self.warnings)?;
        for table in &self.tables {
            write!(sink, ",\n\"{}\":[", table.key)?;
            for (number, row) in table.rows().enumerate() {
                sink.write_all(if number == 0 { b"\n" } else { b",\n" })?;
                let fields = table.columns.iter().map(|it| &it.key).zip(row);
                serde::Serializer::collect_map(
                    &mut serde_json::Serializer::new(&mut *sink),
                    fields,
                )?;
            }
            sink.write_all(b"]")?;
        }
        sink.write_all(b"}\n")
    }
}

/// What must come before a text so that no spreadsheet takes it for a formula.
pub fn formula_guard(text: &str) -> &'static str {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" }
}

fn write_table(sink: &mut dyn Write, table: &Table<'_>, most: usize) -> Result<()> {
    let Some(first) = table.rows().next() else { return Ok(()) };
    let shown = |cell: &Cell<'_>| {
        let mut text = tame(&cell.to_string());
        if let Some((cut, _)) = text.char_indices().nth(MOST_CHARACTERS) {
            text.replace_range(cut.., "...");
        }
        text
    };
    let headings =
        || Vec::from_iter(table.columns.iter().map(|it| shown(&Cell::text(&it.heading))));
    let rows = || table.rows().take(most).map(|row| Vec::from_iter(row.iter().map(shown)));
    let lines = || [headings()].into_iter().chain(rows());
    let mut widths = vec![0; table.columns.len()];
    for line in lines() {
        widths.iter_mut().zip(line).for_each(|(width, it)| *width = it.chars().count().max(*width));
    }
    writeln!(sink, "{}", table.title)?;
    for line in lines() {
        let padded =
            line.iter().zip(&widths).zip(&first).map(|((text, &width), cell)| match cell {
                Cell::Text(_) => format!("  {text:<width$}"),
                _ => format!("  {text:>width$}"),
            });
        writeln!(sink, "{}", padded.collect::<String>().trim_end())?;
    }
    match table.rows().skip(most).count() {
        0 => writeln!(sink),
        more => writeln!(sink, "  ({more} more: see --top, --csv or --json)\n"),
    }
}

/// Keeps a program's text from steering the terminal.
fn tame(text: &str) -> String {
    text.replace(char::is_control, "\u{FFFD}")
}
