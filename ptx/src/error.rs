//! Syntax errors.

/// Displays as `line:column: message`, for the caller to put a file name in front.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{line}:{column}: {message}")]
pub struct ParseError {
    pub line: usize,
    pub column: usize,
    pub message: String,
}

impl ParseError {
    pub(crate) fn new(source: &str, offset: u32, message: impl Into<String>) -> Self {
        let before = &source[..offset as usize];
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        Self {
            line: 1 + before.matches('\n').count(),
            column: 1 + before[line_start..].chars().count(),
            message: message.into(),
        }
    }
}

pub(crate) type Result<T> = std::result::Result<T, ParseError>;
