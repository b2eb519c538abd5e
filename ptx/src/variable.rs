//! Declarations of registers, parameters and memory.

use crate::cursor::Cursor;
use crate::error::Result;
use crate::lexer::Token;
use crate::span::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Register,
    Parameter,
    Local,
    Shared,
    Global,
    Constant,
}

impl Space {
    /// Reads a state space's name, without its dot. Sub-spaces such as `shared::cta` count as the
    /// space itself.
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(match name.split(':').next()? {
            "reg" => Self::Register,
            "param" => Self::Parameter,
            "local" => Self::Local,
            "shared" => Self::Shared,
            "global" | "tex" => Self::Global,
            "const" => Self::Constant,
            _ => return None,
        })
    }
}

#[derive(Clone, Debug)]
pub struct Variable<'a> {
    /// From the start of its declaration to the end of this name's dimensions or initial value.
    pub span: Span,
    pub space: Space,
    /// The element type, such as `.b32`.
    pub element: &'a str,
    /// Elements in a vector type; 1 for a scalar.
    pub lanes: u64,
    pub name: &'a str,
    /// `N` in `%r<N>`, which declares that many numbered names.
    pub series: Option<u64>,
    pub align: u64,
    pub bytes: u64,
    /// What follows the `=`.
    pub initial_value: Option<Span>,
}

impl<'a> Variable<'a> {
    /// Whether a declaration may start with this directive.
    pub(crate) fn starts_with(directive: &str) -> bool {
        matches!(directive, ".align" | ".attribute")
            || directive.strip_prefix('.').and_then(Space::named).is_some()
    }

    /// Parses up to the end of the first name of a declaration.
    pub(crate) fn parse(cursor: &mut Cursor<'a>) -> Result<Self> {
        let (span, mut space) = (cursor.span, None);
        let (mut element, mut lanes, mut align, mut is_pointer) = ("", 1, 1, false);
        while cursor.token == Token::Directive {
            match cursor.advance() {
                // After `.ptr`, the alignment is that of the memory pointed to.
                ".align" if is_pointer => _ = cursor.integer()?,
                ".align" => align = cursor.integer()?.max(align),
                ".ptr" => is_pointer = true,
                ".attribute" => skip_attribute(cursor)?,
                ".v2" => lanes = 2,
                ".v4" => lanes = 4,
                ".v8" => lanes = 8,
                name if space.is_none() => space = Space::named(&name[1..]),
                name if element.is_empty() => element = name,
                _ => {}
            }
        }
        let space =
            space.ok_or_else(|| cursor.error(span, "this declaration has no state space"))?;
        let align = align.max(element_bytes(element) * lanes);
        let (name, series, bytes, initial_value) = Default::default();
        Self { span, space, element, lanes, name, series, align, bytes, initial_value }
            .named(cursor)
    }

    /// Parses a whole declaration with its semicolon.
    pub(crate) fn parse_statement(cursor: &mut Cursor<'a>) -> Result<Vec<Self>> {
        let mut variables = vec![Self::parse(cursor)?];
        while cursor.eat(b',') {
            variables.push(variables[0].named(cursor)?);
        }
        cursor.require(b';')?;
        Ok(variables)
    }

    /// Parses a name with its dimensions and initial value, as a variable of this one's type.
    fn named(&self, cursor: &mut Cursor<'a>) -> Result<Self> {
        let name = cursor.take(Token::Word, "a name")?;
        let series = cursor.series()?;
        let mut bytes = element_bytes(self.element) * self.lanes;
        while cursor.eat(b'[') {
            bytes = if cursor.at(b']') { 0 } else { bytes.saturating_mul(cursor.integer()?) };
            cursor.require(b']')?;
        }
        let mut initial_value = None;
        if cursor.eat(b'=') {
            let first = cursor.span;
            cursor.skip_until(b";,")?;
            initial_value = Some(first.to(cursor.previous)).filter(|it| it.start < it.end);
        }
        Ok(Self {
            span: self.span.to(cursor.previous),
            name,
            series,
            bytes,
            initial_value,
            ..*self
        })
    }
}

/// Steps over the parenthesised part of `.attribute(...)`.
pub(crate) fn skip_attribute(cursor: &mut Cursor<'_>) -> Result<()> {
    cursor.require(b'(')?;
    let mut depth = 1;
    while depth > 0 {
        cursor.skip_until(b")(")?;
        depth += if cursor.advance() == "(" { 1 } else { -1 };
    }
    Ok(())
}

pub(crate) fn element_bytes(element: &str) -> u64 {
    match element.trim_start_matches(|letter: char| !letter.is_ascii_digit()) {
        "8" => 1,
        "16" => 2,
        "32" | "16x2" => 4,
        "128" => 16,
        // 64-bit types, and the opaque handles.
        _ => 8,
    }
}
