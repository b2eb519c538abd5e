//! Kernels' names as C++ has them.

use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};

/// Each back-reference in a symbol can double its length. A longer one stays mangled.
const MOST_BYTES: usize = 1 << 20;

/// With its parameters and result, or as it is if it is not mangled.
pub fn in_full(symbol: &str) -> String {
    demangle(symbol, DemangleOptions::new()).unwrap_or_else(|| symbol.to_owned())
}

/// With only its scopes and its template's arguments.
pub fn name(symbol: &str) -> Option<String> {
    demangle(symbol, DemangleOptions::new().no_params().no_return_type())
}

fn demangle(symbol: &str, options: DemangleOptions) -> Option<String> {
    // The demangler also takes bare type codes, and would turn a kernel named `f` into `float`.
    let symbol = Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"))?;
    let mut text = Bounded(String::new());
    symbol.structured_demangle(&mut text, &options).ok()?;
    Some(text.0)
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        self.0 += piece;
        if self.0.len() <= MOST_BYTES { Ok(()) } else { Err(fmt::Error) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_doubles_too_often_stays_mangled() {
        let doubled = |times| {
            let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().take(times);
            let pairs = digits.map(|it| format!("S_IS{it}_S{it}_E"));
            format!("_Z1k1PIiiE{}", String::from_iter(pairs))
        };
        assert_eq!(in_full(&doubled(1)), "k(P<int, int>, P<P<int, int>, P<int, int> >)");
        assert_eq!(in_full(&doubled(30)), doubled(30));
    }
}
