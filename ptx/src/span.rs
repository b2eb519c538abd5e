//! Byte ranges of the source.

/// The bytes `start..end` of a module's source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// The empty span at `offset`: the place of an insertion.
    pub fn at(offset: u32) -> Self {
        Self { start: offset, end: offset }
    }

    /// From the start of this span to the end of `last`.
    pub fn to(self, last: Self) -> Self {
        Self { start: self.start, end: last.end }
    }

    /// This span less the pair of brackets that encloses it.
    pub fn inside(self) -> Self {
        Self { start: self.start + 1, end: self.end - 1 }
    }

    pub fn text(self, source: &str) -> &str {
        &source[self.start as usize..self.end as usize]
    }
}
