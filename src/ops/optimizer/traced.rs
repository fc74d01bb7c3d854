//! Runs the formula of an update on symbols instead of numbers, which gives it as data.

use super::blocks::{Given, Number};
use super::pass::Formula;
use crate::tensor::{self, Binary, Operand, Part, Unary};
use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::{Add, Div, Mul, Neg, Sub};

const NO_PARTS: ManuallyDrop<tensor::Formula> = ManuallyDrop::new(tensor::Formula(Vec::new()));

// Empty between traces, so it can do without a destructor: see `cpu::per_thread`.
thread_local!(static PARTS: RefCell<ManuallyDrop<tensor::Formula>> = const { RefCell::new(NO_PARTS) });

/// The inputs are the weight, the gradient, the states and the numbers. Also gives the result
/// and the new states.
pub fn trace<const N: usize>(
    formula: &impl Formula<N>,
) -> (tensor::Formula, Operand, [Operand; N]) {
    let input = |index| Traced(Operand::Input(index));
    let mut states = std::array::from_fn(|state| input(2 + state));
    let result = formula.step(input(0), input(1), &mut states);
    (ManuallyDrop::into_inner(PARTS.replace(NO_PARTS)), result.0, states.map(|state| state.0))
}

#[derive(Clone, Copy)]
struct Traced(Operand);

impl Traced {
    fn map(self, function: Unary) -> Self {
        Self(PARTS.with_borrow_mut(|parts| parts.push(Part::Map(function, self.0))))
    }

    fn zip(self, function: Binary, other: Self) -> Self {
        Self(PARTS.with_borrow_mut(|parts| parts.push(Part::Zip(function, self.0, other.0))))
    }
}

macro_rules! arithmetic {
    ($($function:ident $method:ident),*) => {$(
        impl $function for Traced {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.zip(Binary::$function, other)
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Traced {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(Unary::Negative)
    }
}

impl From<f32> for Traced {
    fn from(value: f32) -> Self {
        Self::precisely(value.into())
    }
}

impl Number for Traced {
    fn precisely(value: f64) -> Self {
        Self(Operand::Number(value))
    }

    fn given(number: Given) -> Self {
        match number {
            Given::Known(value) => Self::precisely(value),
            Given::Input(index) => Self(Operand::Input(index)),
        }
    }

    fn sqrt(self) -> Self {
        self.map(Unary::Sqrt)
    }

    fn clip(self, limit: f32) -> Self {
        if limit >= 0.0 { self.map(Unary::Clip(-limit, limit)) } else { self }
    }

    fn sign(self) -> Self {
        self.map(Unary::Sign)
    }

    fn unless_at_most(self, size: Self, limit: Self) -> Self {
        self.zip(Binary::WherePositive, size.zip(Binary::LesserEqual, limit).map(Unary::LogicalNot))
    }
}
