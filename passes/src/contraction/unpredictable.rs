//! The one way in which the analysis fails.

/// It is not known what ptxas does with a product or an approximate operation of the original.
pub(crate) struct Unpredictable;
