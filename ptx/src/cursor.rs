//! One token of lookahead, and the steps that both levels of the parser share.

use logos::{Lexer, Logos};

use crate::error::{ParseError, Result};
use crate::lexer::{self, Token};
use crate::span::Span;

pub(crate) struct Cursor<'a> {
    pub source: &'a str,
    lexer: Lexer<'a, Token>,
    pub token: Token,
    pub span: Span,
    /// The span of the token before `token`.
    pub previous: Span,
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a str, range: Span) -> Self {
        let mut lexer = Token::lexer(&source[..range.end as usize]);
        lexer.bump(range.start as usize);
        let span = Span::at(range.start);
        let mut cursor = Self { source, lexer, token: Token::End, span, previous: span };
        cursor.advance();
        cursor
    }

    pub fn text(&self) -> &'a str {
        self.span.text(self.source)
    }

    /// Steps over the current token and returns its text.
    pub fn advance(&mut self) -> &'a str {
        let text = self.text();
        self.previous = self.span;
        self.token = self.lexer.next().map_or(Token::End, |token| token.unwrap_or(Token::Invalid));
        let range = self.lexer.span();
        self.span = Span { start: range.start as u32, end: range.end as u32 };
        text
    }

    pub fn at(&self, punctuation: u8) -> bool {
        self.token == Token::Punctuation(punctuation)
    }

    pub fn eat(&mut self, punctuation: u8) -> bool {
        let found = self.at(punctuation);
        if found {
            self.advance();
        }
        found
    }

    pub fn require(&mut self, punctuation: u8) -> Result<()> {
        if self.eat(punctuation) {
            return Ok(());
        }
        Err(self.expected(&format!("`{}`", punctuation as char)))
    }

    pub fn take(&mut self, token: Token, what: &str) -> Result<&'a str> {
        if self.token == token { Ok(self.advance()) } else { Err(self.expected(what)) }
    }

    pub fn integer(&mut self) -> Result<u64> {
        self.eat_integer().ok_or_else(|| self.expected("an integer"))
    }

    pub fn eat_integer(&mut self) -> Option<u64> {
        lexer::integer(self.text()).inspect(|_| _ = self.advance())
    }

    /// Steps over the `<N>` that makes a name stand for that many numbered ones, if it is there.
    pub fn series(&mut self) -> Result<Option<u64>> {
        let count = self.eat(b'<').then(|| self.integer()).transpose()?;
        count.map_or(Ok(()), |_| self.require(b'>'))?;
        Ok(count)
    }

    /// Steps over the `{ ... }` at the cursor and returns its span.
    pub fn skip_braces(&mut self) -> Result<Span> {
        if !self.at(b'{') {
            return Err(self.expected("`{`"));
        }
        let length = lexer::braces_length(self.lexer.remainder().as_bytes());
        self.lexer.bump(length.ok_or_else(|| self.error(self.span, "this `{` is never closed"))?);
        self.span.end = self.lexer.span().end as u32;
        self.advance();
        Ok(self.previous)
    }

    /// Steps over tokens, and over whole brace groups, up to the first of `stops`.
    pub fn skip_until(&mut self, stops: &[u8]) -> Result<()> {
        loop {
            match self.token {
                Token::Punctuation(byte) if stops.contains(&byte) => return Ok(()),
                Token::Punctuation(b'{') => _ = self.skip_braces()?,
                Token::Punctuation(b'}') | Token::Invalid | Token::End => {
                    return Err(self.expected(&format!("`{}`", stops[0] as char)));
                }
                _ => _ = self.advance(),
            }
        }
    }

    pub fn skip_statement(&mut self) -> Result<()> {
        self.skip_until(b";")?;
        self.require(b';')
    }

    /// Steps over the arguments of a directive that ends with no semicolon, such as `.loc`.
    pub fn skip_arguments(&mut self) {
        self.skip_values();
        while self.eat(b',') {
            if self.advance() == "function_name" {
                self.advance();
            }
            self.skip_values();
        }
    }

    /// Steps over numbers, strings and sums of them.
    pub fn skip_values(&mut self) {
        while matches!(self.token, Token::Number | Token::String | Token::Punctuation(b'+')) {
            self.advance();
        }
    }

    pub fn error(&self, span: Span, message: impl Into<String>) -> ParseError {
        ParseError::new(self.source, span.start, message)
    }

    pub fn expected(&self, what: &str) -> ParseError {
        let found = match self.token {
            Token::End => "the end of the input".to_owned(),
            Token::Invalid if self.text().starts_with("/*") => "a comment that never ends".into(),
            _ => format!("`{}`", String::from_iter(self.text().escape_debug().take(40))),
        };
        self.error(self.span, format!("expected {what}, found {found}"))
    }
}
