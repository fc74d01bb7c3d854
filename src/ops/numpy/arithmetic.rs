//! Functions of two arrays, or of an array and a scalar, and the dtypes of their results.

use super::{Types, float_type_for, giving};
use crate::ops::elementwise::{ScalarParams, of_two_arrays, promoted_by_scalar, with_scalar};
use crate::ops::prelude::*;

/// Which dtypes a function takes and gives.
#[derive(Clone, Copy, PartialEq)]
enum Typing {
    /// Any two, giving one that holds both.
    Promoted,
    /// Like `Promoted`, but integers give float32.
    Quotient,
    Same,
    Floats,
    Integers,
    /// Any two, giving bool.
    Comparison,
}

use Typing::*;

/// The names are those for two arrays, an array and a scalar, and a scalar and an array.
#[rustfmt::skip]
const FUNCTIONS: &[(Binary, Typing, &str, &[&str])] = &[
    (Binary::Add, Promoted, "The elementwise sum.", &["_npi_add", "_npi_add_scalar"]),
    (Binary::Sub, Promoted, "The elementwise difference.",
        &["_npi_subtract", "_npi_subtract_scalar", "_npi_rsubtract_scalar"]),
    (Binary::Mul, Promoted, "The elementwise product.", &["_npi_multiply", "_npi_multiply_scalar"]),
    (Binary::Div, Quotient, "The elementwise quotient, which is a float even for integers.",
        &["_npi_true_divide", "_npi_true_divide_scalar", "_npi_rtrue_divide_scalar"]),
    (Binary::Mod, Promoted, "The elementwise remainder, with the divisor's sign, or 0 for a zero divisor.",
        &["_npi_mod", "_npi_mod_scalar", "_npi_rmod_scalar"]),
    (Binary::Power, Promoted, "The elementwise power.",
        &["_npi_power", "_npi_power_scalar", "_npi_rpower_scalar"]),
    (Binary::Copysign, Same, "The magnitude of one operand with the sign of the other.",
        &["_npi_copysign", "_npi_copysign_scalar", "_npi_rcopysign_scalar"]),
    (Binary::Ldexp, Same, "One operand times 2 to the power of the other.",
        &["_npi_ldexp", "_npi_ldexp_scalar", "_npi_rldexp_scalar"]),
    (Binary::Arctan2, Floats, "The angle of a point, from its ordinate and its abscissa.",
        &["_npi_arctan2", "_npi_arctan2_scalar", "_npi_rarctan2_scalar"]),
    (Binary::Hypot, Floats, "sqrt(a * a + b * b), elementwise.", &["_npi_hypot"]),
    (Binary::Lcm, Integers, "The least common multiple.", &["_npi_lcm", "_npi_lcm_scalar"]),
    (Binary::BitwiseAnd, Integers, "The bits that both operands have.",
        &["_npi_bitwise_and", "_npi_bitwise_and_scalar"]),
    (Binary::BitwiseOr, Integers, "The bits that either operand has.",
        &["_npi_bitwise_or", "_npi_bitwise_or_scalar"]),
    (Binary::BitwiseXor, Integers, "The bits that exactly one operand has.",
        &["_npi_bitwise_xor", "_npi_bitwise_xor_scalar"]),
    (Binary::Equal, Comparison, "Whether a == b.", &["_npi_equal", "_npi_equal_scalar"]),
    (Binary::NotEqual, Comparison, "Whether a != b.", &["_npi_not_equal", "_npi_not_equal_scalar"]),
    (Binary::Greater, Comparison, "Whether a > b.", &["_npi_greater", "_npi_greater_scalar"]),
    (Binary::GreaterEqual, Comparison, "Whether a >= b.",
        &["_npi_greater_equal", "_npi_greater_equal_scalar"]),
    (Binary::Lesser, Comparison, "Whether a < b.", &["_npi_less", "_npi_less_scalar"]),
    (Binary::LesserEqual, Comparison, "Whether a <= b.",
        &["_npi_less_equal", "_npi_less_equal_scalar"]),
];

/// Unlike in NumPy, any float outranks every integer.
fn promote(a: DType, b: DType) -> DType {
    let rank = |dtype: DType| (dtype.is_float(), dtype.size(), dtype != DType::Bool);
    match rank(a).cmp(&rank(b)) {
        std::cmp::Ordering::Less => b,
        std::cmp::Ordering::Equal if a != b && a.is_float() => DType::F32,
        std::cmp::Ordering::Equal if a != b => DType::I32,
        _ => a,
    }
}

pub fn same_integer_type<P>(_: &P, inputs: &mut Types, outputs: &mut Types) -> Result<()> {
    infer::unify_types(inputs, outputs)?;
    match outputs[0].filter(|dtype| dtype.is_float()) {
        Some(dtype) => bail!("only integers and booleans are supported, not {dtype}"),
        None => Ok(()),
    }
}

impl Typing {
    fn of_arrays(self, inputs: &mut Types, outputs: &mut Types) -> Result<()> {
        match (self, inputs[0].zip(inputs[1])) {
            (Promoted, Some((a, b))) => infer::set_type(&mut outputs[0], promote(a, b)),
            (Quotient, Some((a, b))) => {
                infer::set_type(&mut outputs[0], float_type_for(promote(a, b)))
            }
            (Quotient, None) => infer::unify_types(inputs, &mut []),
            (Comparison, _) => {
                let known = inputs[0].or(inputs[1]);
                inputs.iter_mut().for_each(|input| *input = input.or(known));
                giving(DType::Bool)(&(), inputs, outputs)
            }
            (Floats, _) => infer::same_float_type(&(), inputs, outputs),
            (Integers, _) => same_integer_type(&(), inputs, outputs),
            (Promoted | Same, _) => infer::unify_types(inputs, outputs),
        }
    }

    fn with_scalar(self, p: &ScalarParams, inputs: &mut Types, outputs: &mut Types) -> Result<()> {
        match (self, inputs[0]) {
            (Quotient, Some(array)) => infer::set_type(&mut outputs[0], float_type_for(array)),
            (Comparison, _) => giving(DType::Bool)(p, inputs, outputs),
            (Integers, _) => same_integer_type(p, inputs, outputs),
            _ => promoted_by_scalar(p, inputs, outputs),
        }
    }

    fn scalar_type(self) -> fn(&ScalarParams, DType) -> DType {
        match self {
            Quotient => |_, array| float_type_for(array),
            Integers => |_, array| array,
            // Integers are compared with the scalar itself, not with what their dtype makes of it.
            Comparison => |p, array| match array {
                _ if array.is_float() => array,
                _ if p.scalar.fract() == 0.0 && p.scalar.abs() < i64::MAX as f64 => DType::I64,
                _ => DType::F64,
            },
            _ => ScalarParams::promoted,
        }
    }
}

fn true_divide(op: Op) -> OpDef {
    op.gradient(|_, b| b.set_for_binary(Binary::Div)).compute(|_, call| {
        let (out, [a, b]) = (&call.outputs[0], [0, 1].map(|i| &call.inputs[i]));
        // One float among the operands is enough to avoid the division of integers.
        let has_float = a.dtype().is_float() || b.dtype().is_float();
        out.zip(Binary::Div, a, &b.to_dtype(if has_float { b.dtype() } else { DType::F64 })?)
    })
}

pub fn ops() -> Vec<OpDef> {
    let mut ops = Vec::new();
    for &(function, typing, about, names) in FUNCTIONS {
        let op = Op::new(names[0], about)
            .inputs(if typing == Floats { &["x1", "x2"] } else { &["lhs", "rhs"] })
            .elementwise()
            .shapes(infer::broadcast)
            .types(move |_, inputs, outputs| typing.of_arrays(inputs, outputs));
        ops.push(if typing == Quotient { true_divide(op) } else { of_two_arrays(op, function) });
        for (name, scalar_first) in names[1..].iter().zip([false, true]) {
            let op = Op::new(name, about)
                .elementwise()
                .types(move |p, inputs, outputs| typing.with_scalar(p, inputs, outputs));
            ops.push(with_scalar(op, function, scalar_first, typing.scalar_type()));
        }
    }
    ops
}
