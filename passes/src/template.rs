//! Writing PTX: line by line, or from the fixed code in a pass's `device/` folder.

use std::fmt::{self, Write};

/// Appends one indented line to a string.
macro_rules! emit {
    ($text:expr, $($format:tt)*) => {{
        use $crate::template::Lines as _;
        $text.line(format_args!($($format)*))
    }};
}
pub(crate) use emit;

pub(crate) trait Lines {
    fn line(&mut self, line: fmt::Arguments<'_>);
}

impl Lines for String {
    fn line(&mut self, line: fmt::Arguments<'_>) {
        self.push('\t');
        self.write_fmt(line).expect("a string takes any text");
        self.push('\n');
    }
}

/// Gives a file of `device/` without its comments and empty lines.
pub(crate) fn code(file: &str) -> String {
    let is_code = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with("//");
    file.lines().filter(is_code).flat_map(|line| [line, "\n"]).collect()
}

/// Appends [`code`], with `fill` called for each `<<hole>>` line.
pub(crate) fn expand(mut code: &str, text: &mut String, fill: &dyn Fn(&str, &mut String)) {
    while let Some(start) = memchr::memmem::find(code.as_bytes(), b"<<") {
        let (hole, rest) = code[start + 2..].split_once(">>\n").expect("a hole is a whole line");
        *text += &code[..start];
        fill(hole, text);
        code = rest;
    }
    *text += code;
}
