//! Elementwise functions of a few inputs, as data that every device can evaluate in one pass.

use super::DType;
use super::math::{Binary, Unary};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::mem::discriminant;

/// A list of parts, each of which may use the earlier ones. Its value is its last part.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Formula(pub Vec<Part>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Copy(Operand),
    Map(Unary, Operand),
    Zip(Binary, Operand, Operand),
    /// The second where the first is not zero, and else the third.
    Choose(Operand, Operand, Operand),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operand {
    Input(usize),
    /// An earlier part.
    Part(usize),
    Number(f64),
}

impl Part {
    pub fn with_operands(self, mut change: impl FnMut(Operand) -> Operand) -> Self {
        match self {
            Self::Copy(x) => Self::Copy(change(x)),
            Self::Map(function, x) => Self::Map(function, change(x)),
            Self::Zip(function, a, b) => Self::Zip(function, change(a), change(b)),
            Self::Choose(condition, a, b) => Self::Choose(change(condition), change(a), change(b)),
        }
    }
}

impl Formula {
    /// This and the next are limits of the CPU's kernel.
    pub const MAX_INPUTS: usize = 8;
    pub const MAX_PARTS: usize = 16;

    pub fn unary(function: Unary) -> Self {
        Self(vec![Part::Map(function, Operand::Input(0))])
    }

    pub fn binary(function: Binary) -> Self {
        Self(vec![Part::Zip(function, Operand::Input(0), Operand::Input(1))])
    }

    pub fn copy() -> Self {
        Self(vec![Part::Copy(Operand::Input(0))])
    }

    pub fn constant(value: f64) -> Self {
        Self(vec![Part::Copy(Operand::Number(value))])
    }

    pub fn push(&mut self, part: Part) -> Operand {
        self.0.push(part);
        Operand::Part(self.0.len() - 1)
    }

    /// Adds the parts of `other`, with `input(i)` in place of its input `i`. Returns its value.
    pub fn append(&mut self, other: &Self, mut input: impl FnMut(usize) -> Operand) -> Operand {
        let first = self.0.len();
        let mut renumber = |operand| match operand {
            Operand::Input(index) => input(index),
            Operand::Part(index) => Operand::Part(first + index),
            number => number,
        };
        self.0.extend(other.0.iter().map(|part| part.with_operands(&mut renumber)));
        Operand::Part(self.0.len() - 1)
    }

    /// The function, if the formula is just that of input 0.
    pub fn as_unary(&self) -> Option<Unary> {
        if let [Part::Map(function, Operand::Input(0))] = self.0[..] {
            Some(function)
        } else {
            None
        }
    }

    /// The formula whose result is this value of it.
    pub fn up_to(&self, value: Operand) -> Self {
        match value {
            Operand::Part(last) => Self(self.0[..=last].to_vec()),
            _ => Self(vec![Part::Copy(value)]),
        }
    }

    /// With each number as an array of this dtype would hold it, which is how an operator takes it.
    pub fn with_numbers_of(mut self, dtype: DType) -> Self {
        let round = |operand| match (operand, dtype) {
            (Operand::Number(x), DType::F16) => Operand::Number(half::f16::from_f64(x).into()),
            (Operand::Number(x), DType::BF16) => Operand::Number(half::bf16::from_f64(x).into()),
            _ => operand,
        };
        self.0.iter_mut().for_each(|part| *part = part.with_operands(round));
        self
    }

    pub fn as_constant(&self) -> Option<f64> {
        if let [Part::Copy(Operand::Number(value))] = self.0[..] { Some(value) } else { None }
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Input(index) => write!(f, "x{index}"),
            Self::Part(index) => write!(f, "p{index}"),
            Self::Number(value) => write!(f, "{value}"),
        }
    }
}

/// Input `i` is `xi`, and part `i` is `pi`.
impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, part) in self.0.iter().enumerate() {
            if index > 0 {
                f.write_str("; ")?;
            }
            if index + 1 < self.0.len() {
                write!(f, "p{index} = ")?;
            }
            match part {
                Part::Copy(x) => write!(f, "{x}"),
                Part::Map(function, x) => write!(f, "{function:?}({x})"),
                Part::Zip(function, a, b) => write!(f, "{function:?}({a}, {b})"),
                Part::Choose(condition, a, b) => write!(f, "Choose({condition}, {a}, {b})"),
            }?;
        }
        Ok(())
    }
}

/// Numbers count by their bits.
impl Hash for Formula {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.len().hash(hasher);
        for part in &self.0 {
            discriminant(part).hash(hasher);
            match part {
                Part::Map(function, _) => {
                    discriminant(function).hash(hasher);
                    function.parameters().for_each(|number| number.to_bits().hash(hasher));
                }
                Part::Zip(function, ..) => discriminant(function).hash(hasher),
                Part::Copy(_) | Part::Choose(..) => {}
            }
            part.with_operands(|operand| {
                let bits = match operand {
                    Operand::Input(index) | Operand::Part(index) => index as u64,
                    Operand::Number(value) => value.to_bits(),
                };
                (discriminant(&operand), bits).hash(hasher);
                operand
            });
        }
    }
}
