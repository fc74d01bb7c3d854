//! The routines of `kernels/`, and what their declarations say of them.

use crate::base::{DType, Scalar};
use once_cell::sync::Lazy;
use std::collections::HashMap;

/// What every routine may use.
const COMMON: [&str; 2] = [include_str!("kernels/operands.cu"), include_str!("kernels/math.cu")];
/// A kernel is compiled with the one of these that has its routine.
const FAMILIES: [&str; 7] = [
    include_str!("kernels/basic.cu"),
    include_str!("kernels/indexing.cu"),
    include_str!("kernels/normalize.cu"),
    include_str!("kernels/pool.cu"),
    include_str!("kernels/random.cu"),
    include_str!("kernels/recurrent.cu"),
    include_str!("kernels/vision.cu"),
];

#[derive(Clone, Copy)]
pub struct Routine<'a> {
    /// That of a declaration in `kernels/`, unless there is a body.
    pub name: &'a str,
    /// Code that touches only its own element of each operand.
    pub body: Option<&'a str>,
    /// What its inputs are converted to.
    pub compute_type: DType,
    pub numbers: &'a [Scalar],
}

/// `kernels/operands.cu` describes them.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Pointwise,
    Addressing,
    Term,
    Terms(usize),
    Line,
    Block,
}

static DECLARED: Lazy<HashMap<&str, (Kind, &str)>> = Lazy::new(|| {
    let declaration = |line: &'static str| {
        let (word, rest) = line.split_once('(')?;
        let arguments = rest.split_once(')')?.0;
        let (name, count) = arguments.split_once(", ").unwrap_or((arguments, ""));
        let kind = match word {
            "POINTWISE" => Kind::Pointwise,
            "ADDRESSING" => Kind::Addressing,
            "TERM" => Kind::Term,
            "TERMS" => Kind::Terms(count.parse().ok()?),
            "LINE" => Kind::Line,
            "BLOCK" => Kind::Block,
            _ => return None,
        };
        Some((name, kind))
    };
    let in_family = |family: &'static str| {
        family.lines().filter_map(declaration).map(move |(name, kind)| (name, (kind, family)))
    };
    FAMILIES.into_iter().flat_map(in_family).collect()
});

impl Routine<'_> {
    fn declaration(&self) -> (Kind, &'static str) {
        if self.body.is_some() { (Kind::Pointwise, "") } else { DECLARED[self.name] }
    }

    pub(super) fn kind(&self) -> Kind {
        self.declaration().0
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = &'static str> + use<> {
        COMMON.into_iter().chain([self.declaration().1])
    }
}
