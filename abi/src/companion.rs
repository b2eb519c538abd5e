//! The kernels that the passes put beside an original, and what their names say.
//!
//! A new module variable would change the originals' machine code, so all that the runtime must
//! know travels in a name: `<original>__smcc<version>_<traits>`. Starting with the original's name
//! also keeps nvlink from dropping the companion as unreferenced.
//!
//! A probed copy is a kernel like any other, so its twin's name starts with the copy's.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumMessage, EnumString};

/// Part of every name that smcc adds to a module.
pub const MARK: &str = "__smcc";
/// Changes with the meaning of any of these names, or with the parameters and queue in
/// [`crate::dispatch`]. A new trait needs no new version: to older releases it is unknown.
pub const VERSION: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Companion {
    Twin(Twin),
    /// A second twin, whose blocks can be suspended in their loops.
    Yielding(YieldingTwin),
    /// An empty kernel that records why there is no twin.
    Declined(Decline),
    /// A copy with probes in it. An original may have several, beside its twin.
    Probed(ProbedCopy),
    /// Made by a release with another [`VERSION`].
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Twin {
    pub form: Form,
    /// How many parameters the original has.
    pub parameters: usize,
    /// A precondition: the twin is right only if `blockDim.x` is a multiple of 32.
    pub needs_whole_warps: bool,
    /// Whether a block may wait for another.
    pub polls: bool,
    /// Whether a worker is a cluster, of the size that the original's would have. Such a twin does
    /// not loop, and no other may be launched in clusters.
    pub clusters: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct YieldingTwin {
    /// It neither interleaves, polls nor has clusters.
    pub twin: Twin,
    /// What a suspended block keeps: 32-bit words for each thread, and its static shared memory.
    pub thread_words: u32,
    pub shared_bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProbedCopy {
    /// How many parameters the original has. The copy's own follow them.
    pub parameters: usize,
    pub arenas: usize,
    /// Tells apart copies that have other probes, or other numbers for their sites.
    pub stamp: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A worker runs one block and ends with it.
    Single,
    /// A worker runs blocks until none is left, `width` of them interleaved at a time.
    Loop { width: u32 },
}

/// The stable reasons for which a kernel gets no twin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[derive(Display, EnumString, EnumMessage)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Decline {
    /// it uses clusters in a way that its twin could not follow
    Cluster,
    /// it reads the state of a cooperative launch
    CooperativeGrid,
    /// it calls through a pointer, and the callee may read block indices
    IndirectCall,
    /// it calls a function outside the module, which may read block indices
    ExternalCall,
    /// passing the indices to a recursive function would take more stack
    Recursion,
    /// it declares a global or constant variable that a copy would not share
    PrivateVariable,
    /// its parameters leave no room for the twin's
    ParameterSpace,
    /// its static shared memory leaves no room for the twin's
    SharedSpace,
    /// it reads a special register for which a twin has no stand-in
    SpecialRegister,
    /// it has an instruction that smcc does not know
    UnknownInstruction,
    /// twins need sm_70, PTX ISA 6.3 and 64-bit addresses
    OldTarget,
    /// ptxas refused the twin, or changed the original's machine code beside it
    Assembler,
    /// ptxas might not fuse or fold the same floating-point operations in a twin
    Rounding,
}

impl Twin {
    /// Whether its workers can leave or rest between blocks, and others can take over.
    pub fn is_steerable(&self) -> bool {
        self.form != Form::Single && !self.polls
    }
}

impl Companion {
    pub fn name(&self, original: &str) -> String {
        format!("{original}{MARK}{VERSION}_{self}")
    }

    /// Splits a companion's name into the original's name and what it says. Other names give
    /// nothing.
    pub fn parse(name: &str) -> Option<(&str, Self)> {
        let (original, suffix) = name.rsplit_once(MARK)?;
        let (version, traits) = suffix.split_once('_')?;
        let is_current = version.parse::<u32>().ok()? == VERSION;
        let companion = Self::from_traits(traits).filter(|_| is_current);
        Some((original, companion.unwrap_or(Self::Unknown)))
    }

    /// Whether this is the name of a probed copy.
    pub fn is_probed(name: &str) -> bool {
        matches!(Self::parse(name), Some((_, Self::Probed(_))))
    }

    /// The name that the program knows: that of the original, even for a probed copy's twin.
    pub fn origin(name: &str) -> &str {
        Self::parse(name).map_or(name, |(original, _)| Self::origin(original))
    }

    fn from_traits(traits: &str) -> Option<Self> {
        if let Some(reason) = traits.strip_prefix("declined_") {
            return reason.parse().ok().map(Self::Declined);
        }
        if let Some(rest) = traits.strip_prefix("probed_p") {
            let (parameters, rest) = rest.split_once("_m")?;
            let (arenas, stamp) = rest.split_once('_')?;
            return Some(Self::Probed(ProbedCopy {
                parameters: parameters.parse().ok()?,
                arenas: arenas.parse().ok()?,
                stamp: u32::from_str_radix(stamp, 16).ok()?,
            }));
        }
        if let Some(rest) = traits.strip_prefix("yielding_w") {
            let (words, rest) = rest.split_once("_s")?;
            let (bytes, rest) = rest.split_once('_')?;
            let (thread_words, shared_bytes) = (words.parse().ok()?, bytes.parse().ok()?);
            let Self::Twin(twin) = Self::from_traits(rest)? else { return None };
            return Some(Self::Yielding(YieldingTwin { twin, thread_words, shared_bytes }));
        }
        let mut words = traits.split('_').peekable();
        let form = match words.next()? {
            "single" => Form::Single,
            other => {
                let width = other.strip_prefix("loop")?.parse().ok().filter(|&it| it > 0)?;
                Form::Loop { width }
            }
        };
        let parameters = words.next()?.strip_prefix('p')?.parse().ok()?;
        let needs_whole_warps = words.next_if_eq(&"warps").is_some();
        let polls = words.next_if_eq(&"polls").is_some();
        let clusters = form == Form::Single && words.next_if_eq(&"clusters").is_some();
        let twin = Twin { form, parameters, needs_whole_warps, polls, clusters };
        words.next().is_none().then_some(Self::Twin(twin))
    }
}

impl fmt::Display for Companion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Twin(Twin { form, parameters, needs_whole_warps, polls, clusters }) => {
                let warps = if needs_whole_warps { "_warps" } else { "" };
                let polls = if polls { "_polls" } else { "" };
                let clusters = if clusters { "_clusters" } else { "" };
                match form {
                    Form::Single => write!(f, "single_p{parameters}{warps}{polls}{clusters}"),
                    Form::Loop { width } => write!(f, "loop{width}_p{parameters}{warps}{polls}"),
                }
            }
            Self::Yielding(YieldingTwin { twin, thread_words, shared_bytes }) => {
                write!(f, "yielding_w{thread_words}_s{shared_bytes}_{}", Self::Twin(twin))
            }
            Self::Declined(reason) => write!(f, "declined_{reason}"),
            Self::Probed(ProbedCopy { parameters, arenas, stamp }) => {
                write!(f, "probed_p{parameters}_m{arenas}_{stamp:08x}")
            }
            Self::Unknown => f.write_str("unknown"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_round_trip() {
        let twin = |form, flag| Twin {
            form,
            parameters: 12,
            needs_whole_warps: flag,
            polls: flag,
            clusters: false,
        };
        for (companion, name) in [
            (Companion::Twin(twin(Form::Single, false)), "k__smcc2_single_p12"),
            (
                Companion::Twin(twin(Form::Loop { width: 4 }, true)),
                "k__smcc2_loop4_p12_warps_polls",
            ),
            (
                Companion::Twin(Twin { clusters: true, ..twin(Form::Single, false) }),
                "k__smcc2_single_p12_clusters",
            ),
            (
                Companion::Yielding(YieldingTwin {
                    twin: twin(Form::Single, false),
                    thread_words: 9,
                    shared_bytes: 64,
                }),
                "k__smcc2_yielding_w9_s64_single_p12",
            ),
            (Companion::Declined(Decline::IndirectCall), "k__smcc2_declined_indirect_call"),
            (
                Companion::Probed(ProbedCopy { parameters: 3, arenas: 2, stamp: 0xBEEF }),
                "k__smcc2_probed_p3_m2_0000beef",
            ),
        ] {
            assert_eq!(companion.name("k"), name);
            assert_eq!(Companion::parse(name), Some(("k", companion)));
        }
    }

    #[test]
    fn a_probed_copys_twin_is_not_the_originals() {
        let (copy, twin) = ("k__smcc2_probed_p0_m1_0000beef", "__smcc2_single_p4");
        let twin = format!("{copy}{twin}");
        assert!(matches!(Companion::parse(&twin), Some((of, Companion::Twin(_))) if of == copy));
        assert_eq!([copy, &twin, "k"].map(Companion::is_probed), [true, false, false]);
        assert_eq!([copy, &twin, "k"].map(Companion::origin), ["k"; 3]);
    }

    #[test]
    fn other_versions_and_traits_are_unknown() {
        for name in ["k__smcc9_single_p1", "k__smcc2_single_p1_novel", "k__smcc2_loop0_p1"] {
            assert_eq!(Companion::parse(name), Some(("k", Companion::Unknown)));
        }
        assert_eq!(Companion::parse("my__smcc_kernel"), None);
    }
}
