//! How the values of options are read, whether from flags, variables or the config file.
//!
//! People type them in any case and with stray spaces, and a file that was saved on Windows leaves
//! a CR on each. A value loses whichever of those cannot be part of its meaning.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::{
    PathBufValueParser, PossibleValue, PossibleValuesParser, StringValueParser, TypedValueParser,
};
use clap::error::{ContextKind, ContextValue};
use clap::parser::ValueSource;
use clap::{Arg, Command, Error};
use regex::Regex;
use strum::VariantNames;

/// A keyword, a number or a size, which `parser` gets in lower case and without spaces around it.
pub fn word<P: TypedValueParser>(parser: P) -> impl TypedValueParser<Value = P::Value> {
    Tidying { tidy: |value| trimmed(value).to_ascii_lowercase(), parser }
}

/// A keyword for an enum of a crate that does not know clap. Help lists the keywords.
pub fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    word(PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse()))
}

/// A name keeps its case.
pub fn name() -> impl TypedValueParser<Value = String> {
    Tidying { tidy: trimmed, parser: StringValueParser::new() }
}

/// A path keeps its case and its spaces.
pub fn path() -> impl TypedValueParser<Value = PathBuf> {
    Tidying { tidy: without_cr, parser: PathBufValueParser::new() }
}

/// So does a regular expression.
pub fn regex() -> impl TypedValueParser<Value = Regex> {
    Tidying { tidy: without_cr, parser: Regex::new }
}

pub fn without_cr(value: &OsStr) -> OsString {
    let bytes = value.as_bytes();
    OsStr::from_bytes(bytes.strip_suffix(b"\r").unwrap_or(bytes)).into()
}

pub fn trimmed(value: &OsStr) -> OsString {
    OsStr::from_bytes(value.as_bytes().trim_ascii()).into()
}

/// Tidies a value for another parser, and names the variable if a bad value came from one.
#[derive(Clone)]
struct Tidying<P> {
    tidy: fn(&OsStr) -> OsString,
    parser: P,
}

impl<P: TypedValueParser> TypedValueParser for Tidying<P> {
    type Value = P::Value;

    fn parse_ref(
        &self,
        cmd: &Command,
        arg: Option<&Arg>,
        value: &OsStr,
    ) -> Result<P::Value, Error> {
        self.parser.parse_ref(cmd, arg, &(self.tidy)(value))
    }

    fn parse_ref_(
        &self,
        cmd: &Command,
        arg: Option<&Arg>,
        value: &OsStr,
        source: ValueSource,
    ) -> Result<P::Value, Error> {
        let variable = arg.and_then(Arg::get_env).filter(|_| source == ValueSource::EnvVariable);
        self.parse_ref(cmd, arg, value).map_err(|mut error| {
            if let Some(name) = variable {
                let name = ContextValue::String(name.display().to_string());
                error.insert(ContextKind::InvalidArg, name);
            }
            error
        })
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.parser.possible_values()
    }
}

/// A size of memory, such as `20G`.
#[derive(Clone, Copy)]
pub struct Bytes(pub u64);

impl std::str::FromStr for Bytes {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = parse_size::Config::new().with_binary().parse_size(text).ok();
        // Less is of no use on a GPU, so the unit has been forgotten.
        let bytes = bytes.filter(|&it| it >= 1 << 20).map(Self);
        bytes.ok_or("give a size from 1M, such as 512M or 20G")
    }
}
