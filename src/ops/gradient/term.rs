//! The values that gradient rules calculate with. Arithmetic broadcasts, and every method here has
//! a gradient of its own.

use super::{Backward, Kernel, Slot, derivatives};
use crate::base::shape::{self, show};
use crate::base::{DType, Layout, PartialShape, Result, Shape, Signature, error};
use crate::ops::Primitive;
use crate::tensor::{Binary, Formula, MatMulSpec, Unary, reduce::Fold};

#[derive(Clone, Copy)]
pub struct Term<'a> {
    backward: &'a Backward,
    slot: Slot,
}

/// The rule of a kernel with one input and one output, from the head to the input's gradient.
fn passing(
    rule: impl Fn(Term, &[usize]) -> Slot + Send + Sync,
) -> impl Fn(&Backward) -> Result<()> + Send + Sync {
    move |b| {
        b.set(0, Term::new(b, rule(b.head(0), &b.input(0).shape())));
        Ok(())
    }
}

impl<'a> Term<'a> {
    pub(super) fn new(backward: &'a Backward, slot: Slot) -> Self {
        Self { backward, slot }
    }

    pub(super) fn slot(self) -> Slot {
        self.slot
    }

    /// The builder that this term belongs to.
    pub fn backward(self) -> &'a Backward {
        self.backward
    }

    pub fn signature(self) -> Signature {
        self.backward.fragment.borrow().values[self.slot].clone()
    }

    pub fn shape(self) -> Shape {
        self.signature().shape
    }

    pub fn dtype(self) -> DType {
        self.signature().dtype
    }

    /// A number of this term's dtype.
    pub fn constant(self, value: f64) -> Self {
        self.backward.constant(value, self.dtype())
    }

    fn through(self, kernel: Kernel, shape: &[usize]) -> Self {
        self.backward.run(kernel, &[self], Signature::new(shape, self.dtype()))
    }

    fn mismatch(self, what: &str, shape: &[usize]) -> Self {
        self.backward.fail(error!(Internal: "a gradient rule cannot {what} {} and {}", show(&self.shape()), show(shape)));
        self
    }

    pub fn map(self, function: Unary) -> Self {
        let kernel = Kernel::new("_backward_elementwise", move |call| {
            call.outputs[0].map(function, &call.inputs[0])
        });
        self.through(
            kernel
                .elementwise()
                .lowering_to(Primitive::Map(Formula::unary(function)))
                .gradient(move |b| b.set_for_unary(function)),
            &self.shape(),
        )
    }

    /// The result has this term's dtype.
    pub fn zip(self, function: Binary, other: Self) -> Self {
        let [a, b] =
            [self, other].map(|term| PartialShape::of(&term.shape()).dims().unwrap_or_default());
        let Some(shape) =
            shape::broadcast(&a, &b).ok().and_then(|dims| PartialShape::new(&dims).to_shape())
        else {
            return self.mismatch("combine", &other.shape());
        };
        let kernel = Kernel::zip("_backward_elementwise", function);
        let kernel = kernel.gradient(move |b| b.set_for_binary(function));
        self.backward.run(kernel, &[self, other], Signature { shape, dtype: self.dtype() })
    }

    /// This term where `gate` is positive, and zero elsewhere.
    pub fn where_positive(self, gate: Self) -> Self {
        self.zip(Binary::WherePositive, gate)
    }

    pub fn cast(self, dtype: DType) -> Self {
        if dtype == self.dtype() {
            return self;
        }
        let kernel = Kernel::new("_backward_cast", |call| call.outputs[0].assign(&call.inputs[0]));
        let kernel = kernel.elementwise().lowering_to(Primitive::Map(Formula::copy()));
        let kernel = kernel.gradient(passing(|head, _| head.slot));
        self.backward.run(kernel, &[self], Signature { dtype, ..self.signature() })
    }

    /// This term in the type that arithmetic on it is done in.
    pub fn widened(self) -> Self {
        self.cast(self.dtype().compute_type())
    }

    /// For a hidden output, which no gradient passes through. A pass that is to be differentiated
    /// again computes it anew from `source`.
    pub fn following_from(
        self,
        source: Self,
        compute: impl for<'b> Fn(Term<'b>) -> Term<'b> + Send + Sync + 'static,
    ) -> Self {
        let same = Kernel::view("_backward_reshape", |layout| Some(layout.clone()));
        let kernel = same.composed_as(move |inputs| vec![compute(inputs[1])]);
        self.backward.run(kernel, &[self, source], self.signature())
    }

    pub fn reshape(self, shape: &[usize]) -> Self {
        if shape == &self.shape()[..] {
            return self;
        }
        if shape.iter().product::<usize>() != self.shape().iter().product::<usize>() {
            return self.mismatch("reshape between", shape);
        }
        let kernel = Kernel::reshape("_backward_reshape", shape);
        self.through(kernel.gradient(passing(|head, shape| head.reshape(shape).slot)), shape)
    }

    pub fn permute(self, axes: &[usize]) -> Self {
        let (shape, axes) = (Layout::plain(&self.shape()).permute(axes).shape, Shape::from(axes));
        let mut inverse = axes.clone();
        axes.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
        let kernel = Kernel::view("_backward_transpose", move |layout| Some(layout.permute(&axes)));
        self.through(kernel.gradient(passing(move |head, _| head.permute(&inverse).slot)), &shape)
    }

    pub fn move_axis(self, from: usize, to: usize) -> Self {
        let mut axes: Shape = (0..self.shape().len()).filter(|&axis| axis != from).collect();
        axes.insert(to, from);
        if from == to { self } else { self.permute(&axes) }
    }

    /// Swaps the last two axes.
    pub fn transposed(self) -> Self {
        let last = self.shape().len() - 1;
        self.move_axis(last, last - 1)
    }

    pub fn broadcast_to(self, shape: &[usize]) -> Self {
        if shape == &self.shape()[..] {
            return self;
        }
        if Layout::plain(&self.shape()).broadcast_to(shape).is_err() {
            return self.mismatch("broadcast between", shape);
        }
        let target = Shape::from(shape);
        let kernel =
            Kernel::view("_backward_broadcast", move |layout| layout.broadcast_to(&target).ok());
        self.through(kernel.gradient(passing(|head, _| head.slot)), shape)
    }

    /// Sums over the axes along which `shape` would be broadcast to this term's.
    pub fn sum_to(self, shape: &[usize]) -> Self {
        let own = self.shape();
        if Layout::plain(shape).broadcast_to(&own).is_err() {
            return self.mismatch("sum between", shape);
        }
        let kept = [&Shape::from_elem(1, own.len() - shape.len()), shape].concat();
        if kept[..] == own[..] {
            return self.reshape(shape);
        }
        let kernel = Kernel::new("_backward_sum", move |call| {
            call.outputs[0].reshape(&kept)?.reduce(Fold::Sum, &call.inputs[0])
        });
        self.through(kernel.gradient(passing(|head, shape| head.broadcast_to(shape).slot)), shape)
    }

    /// The product of two matrices, or of two batches of them.
    pub fn matmul(self, other: Self) -> Self {
        let (mut shape, right) = (self.shape(), other.shape());
        let last = shape.len() - 1;
        if !(1..=2).contains(&last) || right.len() != shape.len() || shape[last] != right[last - 1]
        {
            return self.mismatch("multiply", &right);
        }
        shape[last] = right[last];
        let kernel = Kernel::new("_backward_matmul", |call| {
            call.outputs[0].multiply(&MatMulSpec::PLAIN, [&call.inputs[0], &call.inputs[1]], &[])
        });
        let kernel =
            kernel.lowering_to(Primitive::MatMul(MatMulSpec::PLAIN, [0, 1])).gradient(|b| {
                b.set(0, b.head(0).matmul(b.input(1).transposed()));
                b.set(1, b.input(0).transposed().matmul(b.head(0)));
                Ok(())
            });
        self.backward.run(kernel, &[self, other], Signature { shape, dtype: self.dtype() })
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident),*) => {$(
        impl<'a> std::ops::$trait for Term<'a> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.zip(Binary::$trait, other)
            }
        }

        impl<'a> std::ops::$trait<f64> for Term<'a> {
            type Output = Self;

            fn $method(self, other: f64) -> Self {
                self.zip(Binary::$trait, self.constant(other))
            }
        }

        impl<'a> std::ops::$trait<Term<'a>> for f64 {
            type Output = Term<'a>;

            fn $method(self, other: Term<'a>) -> Term<'a> {
                other.constant(self).zip(Binary::$trait, other)
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);

impl std::ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(Unary::Negative)
    }
}

impl Backward {
    /// The rule of an operator that applies `function` to its input.
    pub fn set_for_unary(&self, function: Unary) -> Result<()> {
        if let Some(gradient) =
            derivatives::of_unary(function, self.head(0), self.input(0), self.output(0))?
        {
            self.set(0, gradient);
        }
        Ok(())
    }

    /// The rule of an operator that applies `function` to its two inputs.
    pub fn set_for_binary(&self, function: Binary) -> Result<()> {
        self.set_for_operands(function, [Ok(0), Ok(1)])
    }

    /// Each operand is the input of that number, or else a constant.
    pub fn set_for_operands(
        &self,
        function: Binary,
        operands: [Result<usize, f64>; 2],
    ) -> Result<()> {
        let (head, out) = (self.head(0), self.output(0));
        let terms = operands.map(|operand| match operand {
            Ok(input) => self.input(input).cast(head.dtype()),
            Err(value) => head.constant(value),
        });
        for (side, operand) in operands.into_iter().enumerate() {
            if let Some(input) = operand.ok().filter(|&input| self.wants(input))
                && let Some(gradient) =
                    derivatives::of_binary(function, side == 0, head, terms, out)
            {
                self.set(input, gradient);
            }
        }
        Ok(())
    }
}
