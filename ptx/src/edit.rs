//! Rewriting by span.

use std::borrow::Cow;

use crate::span::Span;

/// Replacements for spans of one source, which must not overlap. Insertions at one place keep the
/// order in which they were made.
#[derive(Debug, Default)]
pub struct Edits<'a> {
    replacements: Vec<(Span, Cow<'a, str>)>,
}

impl<'a> Edits<'a> {
    pub fn replace(&mut self, span: Span, text: impl Into<Cow<'a, str>>) {
        self.replacements.push((span, text.into()));
    }

    pub fn insert(&mut self, offset: u32, text: impl Into<Cow<'a, str>>) {
        self.replace(Span::at(offset), text);
    }

    pub fn remove(&mut self, span: Span) {
        self.replace(span, "");
    }

    /// Appends the edited text of `range`, which must hold every edit, to `output`.
    pub fn apply(mut self, source: &str, range: Span, output: &mut String) {
        self.replacements.sort_by_key(|(span, _)| *span);
        let mut start = range.start;
        for (span, text) in &self.replacements {
            assert!(start <= span.start && span.end <= range.end, "edits overlap or are outside");
            output.push_str(Span { start, end: span.start }.text(source));
            output.push_str(text);
            start = span.end;
        }
        output.push_str(Span { start, end: range.end }.text(source));
    }
}
