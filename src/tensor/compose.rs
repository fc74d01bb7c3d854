//! Elementwise formulas that are written as Rust expressions, and take one pass on a GPU.

use super::reduce::Fold;
use super::{Binary, Formula, Operand, Part, Tensor, Unary};
use crate::base::{Context, DType, Result, Shape};
use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Sub};

/// An element of an input, or a value that follows from those.
#[derive(Clone, Copy)]
pub struct Symbol<'a>(&'a RefCell<Formula>, Operand);

impl From<Symbol<'_>> for Operand {
    fn from(symbol: Symbol) -> Self {
        symbol.1
    }
}

impl From<f64> for Operand {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl Symbol<'_> {
    fn then(self, part: Part) -> Self {
        Self(self.0, self.0.borrow_mut().push(part))
    }

    pub fn number(self, value: f64) -> Self {
        Self(self.0, value.into())
    }

    pub fn map(self, function: Unary) -> Self {
        self.then(Part::Map(function, self.1))
    }

    pub fn zip(self, function: Binary, other: impl Into<Operand>) -> Self {
        self.then(Part::Zip(function, self.1, other.into()))
    }

    /// `a` where this is not zero, and else `b`.
    pub fn choose(self, a: impl Into<Operand>, b: impl Into<Operand>) -> Self {
        self.then(Part::Choose(self.1, a.into(), b.into()))
    }

    /// Whether it lies strictly between the two, which NaN does not.
    pub fn is_between(self, low: f64, high: f64) -> Self {
        self.zip(Binary::Greater, low) * self.zip(Binary::Lesser, high)
    }
}

macro_rules! arithmetic {
    ($($function:ident $method:ident),*) => {$(
        impl<T: Into<Operand>> $function<T> for Symbol<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.zip(Binary::$function, other)
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);

/// The arguments of `Tensor::evaluate_many`, with at least one result, kept for later.
pub struct Evaluation {
    pub results: Vec<(Tensor, Operand)>,
    pub formula: Formula,
    pub inputs: Vec<Tensor>,
    pub compute_type: DType,
}

impl Evaluation {
    /// They are on one device, and none writes what another uses, so a GPU runs many in one launch.
    pub fn run_all(all: &[Self]) -> Result<()> {
        if all.first().is_some_and(|first| first.results[0].0.is_on_gpu()) {
            return Tensor::evaluate_together_on_gpu(all);
        }
        all.iter().try_for_each(Self::run)
    }

    pub fn run(&self) -> Result<()> {
        let results: Vec<_> = self.results.iter().map(|(out, value)| (out, *value)).collect();
        Tensor::evaluate_many(
            &results,
            &self.formula,
            &Vec::from_iter(&self.inputs),
            self.compute_type,
        )
    }
}

impl Tensor {
    /// `evaluate_many` for the formula that `write` gives.
    pub fn compose<const IN: usize, const OUT: usize>(
        outputs: [&Self; OUT],
        inputs: [&Self; IN],
        compute_type: DType,
        write: impl for<'a> FnOnce([Symbol<'a>; IN]) -> [Symbol<'a>; OUT],
    ) -> Result<()> {
        let formula = RefCell::default();
        let values = write(std::array::from_fn(|index| Symbol(&formula, Operand::Input(index))));
        let results: [_; OUT] = std::array::from_fn(|index| (outputs[index], values[index].1));
        Self::evaluate_many(&results, &formula.borrow(), &inputs, compute_type)
    }

    /// Whether a condition holds for each element, in float64. A GPU is waited for, but sends back
    /// only the answer.
    pub fn all(&self, holds: impl for<'a> FnOnce(Symbol<'a>) -> Symbol<'a>) -> Result<bool> {
        if self.len() == 0 {
            return Ok(true);
        }
        let marks = self.scratch(self.shape(), DType::Bool)?;
        Self::compose([&marks], [self], DType::F64, |[x]| [holds(x)])?;
        let least = self.scratch(&Shape::from_elem(1, self.rank()), DType::U8)?;
        least.reduce(Fold::Min, &marks)?;
        Ok(least.to_device(Context::CPU)?.bytes()[0] != 0)
    }

    /// The int64 numbers from 0, as a vector on this tensor's device.
    pub fn counting(&self, count: usize) -> Result<Self> {
        let numbers = self.scratch(&[count], DType::I64)?;
        numbers.fill_range(0.0, 1.0, 1).map(|()| numbers)
    }
}
