//! Tokens. White space and comments are the gaps between their spans.

use logos::{Filter, Lexer, Logos};

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\n\x0B\x0C\x1A\x00\u{FEFF}]+")]
#[logos(skip(r"//[^\n]*", allow_greedy = true))]
// The marks that the C preprocessor leaves.
#[logos(skip r#"#(line)?[ \t]*[0-9]+[ \t]+"[^"\n]*"[ \t0-9]*"#)]
pub(crate) enum Token {
    /// A name with any dotted suffixes: `kernel`, `%tid.x`, `ld.shared::cta.u32`.
    #[regex(r"([A-Za-z_$]|%[A-Za-z0-9_$])[A-Za-z0-9_$]*(\.[A-Za-z0-9_]+(::[A-Za-z0-9_]+)*)*")]
    Word,
    #[regex(r"\.[A-Za-z_][A-Za-z0-9_]*(::[A-Za-z0-9_]+)*")]
    Directive,
    #[regex(r"\.?[0-9][0-9A-Za-z_.]*")]
    Number,
    /// It has no escapes.
    #[regex(r#""[^"]*""#)]
    String,
    #[regex(r"[-+*/%&|^~!<>=?@:;,(){}\[\]]", |lexer| lexer.slice().as_bytes()[0])]
    Punctuation(u8),
    /// A character that starts no token, or a comment that never ends.
    #[token("/*", comment)]
    Invalid,
    End,
}

fn comment(lexer: &mut Lexer<'_, Token>) -> Filter<()> {
    let rest = lexer.remainder();
    let length = comment_length(rest.as_bytes());
    lexer.bump(length.unwrap_or(rest.len()));
    length.map_or(Filter::Emit(()), |_| Filter::Skip)
}

/// From after a `/*` to after its `*/`.
fn comment_length(rest: &[u8]) -> Option<usize> {
    Some(memchr::memchr_iter(b'/', rest).find(|&it| rest[..it].ends_with(b"*"))? + 1)
}

/// From after a `{` to after the matching `}`, found without making tokens of what lies between.
pub(crate) fn braces_length(rest: &[u8]) -> Option<usize> {
    let (mut at, mut depth, mut mark) = (0, 1_usize, 0);
    while depth > 0 {
        // The search takes only three bytes, so quotes are looked for on the way to what it finds.
        if mark <= at {
            mark = at + memchr::memchr3(b'{', b'}', b'/', &rest[at..])?;
        }
        at = memchr::memchr(b'"', &rest[at..mark]).map_or(mark, |it| at + it);
        at += match &rest[at..] {
            [b'"', after @ ..] => 2 + memchr::memchr(b'"', after)?,
            [b'/', b'/', after @ ..] => 2 + memchr::memchr(b'\n', after)?,
            [b'/', b'*', after @ ..] => 2 + comment_length(after)?,
            _ => {
                depth = depth + usize::from(rest[at] == b'{') - usize::from(rest[at] == b'}');
                1
            }
        };
    }
    Some(at)
}

/// The value of an integer literal. Floating-point literals have none.
pub(crate) fn integer(literal: &str) -> Option<u64> {
    let digits = literal.strip_suffix('U').unwrap_or(literal);
    match digits.as_bytes() {
        b"WARP_SZ" => Some(32),
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&digits[2..], 16).ok(),
        [b'0', b'b' | b'B', ..] => u64::from_str_radix(&digits[2..], 2).ok(),
        [b'0', _, ..] => u64::from_str_radix(digits, 8).ok(),
        _ => digits.parse().ok(),
    }
}

/// The value of an integer literal that may have a minus sign, in two's complement.
pub fn signed_integer(text: &str) -> Option<u64> {
    match text.strip_prefix('-') {
        Some(magnitude) => integer(magnitude).map(u64::wrapping_neg),
        None => integer(text),
    }
}
