//! Elementwise operators. The same-shape, broadcast and scalar spellings share one kernel.

use super::prelude::*;
use crate::base::math::LONG_SUM;
use crate::tensor::{Operand, Part};

pub type Names = &'static [&'static str];

/// The name and aliases, the function, and its description.
#[rustfmt::skip]
pub const UNARY: &[(Names, Unary, &str)] = &[
    (&["abs", "_sparse_abs"], Unary::Abs, "The absolute value of each element."),
    (&["arccos", "_sparse_arccos"], Unary::Arccos, "The inverse cosine of each element."),
    (&["arccosh", "_sparse_arccosh"], Unary::Arccosh, "The inverse hyperbolic cosine of each element."),
    (&["arcsin", "_sparse_arcsin"], Unary::Arcsin, "The inverse sine of each element."),
    (&["arcsinh", "_sparse_arcsinh"], Unary::Arcsinh, "The inverse hyperbolic sine of each element."),
    (&["arctan", "_sparse_arctan"], Unary::Arctan, "The inverse tangent of each element."),
    (&["arctanh", "_sparse_arctanh"], Unary::Arctanh, "The inverse hyperbolic tangent of each element."),
    (&["cbrt", "_sparse_cbrt"], Unary::Cbrt, "The cube root of each element."),
    (&["ceil", "_sparse_ceil"], Unary::Ceil, "Rounds each element up."),
    (&["cos", "_sparse_cos"], Unary::Cos, "The cosine of each element."),
    (&["cosh", "_sparse_cosh"], Unary::Cosh, "The hyperbolic cosine of each element."),
    (&["degrees", "_sparse_degrees"], Unary::Degrees, "Converts radians to degrees."),
    (&["erf", "_npx_erf"], Unary::Erf, "The error function of each element."),
    (&["erfinv", "_npx_erfinv"], Unary::Erfinv, "The inverse error function of each element."),
    (&["exp", "_sparse_exp"], Unary::Exp, "e to the power of each element."),
    (&["expm1", "_sparse_expm1"], Unary::Expm1, "exp(x) - 1, accurate for small x."),
    (&["fix", "_sparse_fix"], Unary::Trunc, "Rounds each element toward zero."),
    (&["floor", "_sparse_floor"], Unary::Floor, "Rounds each element down."),
    (&["gamma", "_npx_gamma", "_sparse_gamma"], Unary::Gamma, "The gamma function of each element."),
    (&["gammaln", "_npx_gammaln", "_sparse_gammaln"], Unary::Gammaln, "log(abs(gamma(x)))."),
    (&["log", "_sparse_log"], Unary::Log, "The natural logarithm of each element."),
    (&["log10", "_sparse_log10"], Unary::Log10, "The base-10 logarithm of each element."),
    (&["log1p", "_sparse_log1p"], Unary::Log1p, "log(1 + x), accurate for small x."),
    (&["log2", "_sparse_log2"], Unary::Log2, "The base-2 logarithm of each element."),
    (&["logical_not"], Unary::LogicalNot, "1 where an element is zero, else 0."),
    (&["negative", "_sparse_negative"], Unary::Negative, "Negates each element."),
    (&["radians", "_sparse_radians"], Unary::Radians, "Converts degrees to radians."),
    (&["rcbrt"], Unary::Rcbrt, "One over the cube root of each element."),
    (&["reciprocal"], Unary::Reciprocal, "One over each element."),
    (&["relu", "_sparse_relu"], Unary::Relu, "max(x, 0)."),
    (&["rint", "_sparse_rint"], Unary::Rint, "Rounds to the nearest integer, halves downward."),
    (&["round", "_sparse_round"], Unary::Round, "Rounds to the nearest integer, halves away from zero."),
    (&["rsqrt", "_sparse_rsqrt"], Unary::Rsqrt, "One over the square root of each element."),
    (&["sigmoid", "_sparse_sigmoid"], Unary::Sigmoid, "1 / (1 + exp(-x))."),
    (&["sign", "_sparse_sign"], Unary::Sign, "-1, 0 or 1, by the sign of each element."),
    (&["sin", "_sparse_sin"], Unary::Sin, "The sine of each element."),
    (&["sinh", "_sparse_sinh"], Unary::Sinh, "The hyperbolic sine of each element."),
    (&["softsign"], Unary::Softsign, "x / (1 + abs(x))."),
    (&["sqrt", "_sparse_sqrt"], Unary::Sqrt, "The square root of each element."),
    (&["square", "_sparse_square"], Unary::Square, "The square of each element."),
    (&["tan", "_sparse_tan"], Unary::Tan, "The tangent of each element."),
    (&["tanh", "_sparse_tanh"], Unary::Tanh, "The hyperbolic tangent of each element."),
    (&["trunc", "_sparse_trunc"], Unary::Trunc, "Drops the fraction of each element."),
];

/// The function and its description, then its names: for arrays of one shape, for arrays that
/// broadcast, for an array and a scalar, and for a scalar and an array.
#[rustfmt::skip]
const BINARY: &[(Binary, &str, [Names; 4])] = &[
    (Binary::Add, "The elementwise sum.", [
        &["elemwise_add", "_Plus", "_add", "_plus", "_sparse_elemwise_add"],
        &["broadcast_add", "broadcast_plus", "_sparse_broadcast_add", "_sparse_broadcast_plus"],
        &["_plus_scalar", "_PlusScalar"], &[]]),
    (Binary::Sub, "The elementwise difference.", [
        &["elemwise_sub", "_Minus", "_sub", "_minus", "_sparse_elemwise_sub"],
        &["broadcast_sub", "broadcast_minus", "_sparse_broadcast_sub", "_sparse_broadcast_minus"],
        &["_minus_scalar", "_MinusScalar"], &["_rminus_scalar", "_RMinusScalar"]]),
    (Binary::Mul, "The elementwise product.", [
        &["elemwise_mul", "_Mul", "_mul", "_sparse_elemwise_mul"],
        &["broadcast_mul", "_sparse_broadcast_mul"], &["_mul_scalar", "_MulScalar"], &[]]),
    (Binary::Div, "The elementwise quotient. Integers truncate, and give 0 for a zero divisor.", [
        &["elemwise_div", "_Div", "_div", "_sparse_elemwise_div"],
        &["broadcast_div", "_sparse_broadcast_div"],
        &["_div_scalar", "_DivScalar"], &["_rdiv_scalar", "_RDivScalar"]]),
    (Binary::Mod, "The elementwise remainder, with the divisor's sign, or 0 for a zero divisor.", [
        &["_mod", "_Mod"], &["broadcast_mod"],
        &["_mod_scalar", "_ModScalar"], &["_rmod_scalar", "_RModScalar"]]),
    (Binary::Power, "The elementwise power.", [
        &["_power", "_Power"], &["broadcast_power"],
        &["_power_scalar", "_PowerScalar"], &["_rpower_scalar", "_RPowerScalar"]]),
    (Binary::Maximum, "The elementwise maximum.", [
        &["_maximum", "_Maximum"], &["broadcast_maximum", "_npi_maximum"],
        &["_maximum_scalar", "_MaximumScalar", "_npi_maximum_scalar"], &[]]),
    (Binary::Minimum, "The elementwise minimum.", [
        &["_minimum", "_Minimum"], &["broadcast_minimum", "_npi_minimum"],
        &["_minimum_scalar", "_MinimumScalar", "_npi_minimum_scalar"], &[]]),
    (Binary::Hypot, "sqrt(a * a + b * b), elementwise.", [
        &["_hypot", "_Hypot"], &["broadcast_hypot"],
        &["_hypot_scalar", "_HypotScalar", "_npi_hypot_scalar"], &[]]),
    (Binary::Equal, "1 where a == b, else 0.", [
        &["_equal", "_Equal"], &["broadcast_equal"], &["_equal_scalar", "_EqualScalar"], &[]]),
    (Binary::NotEqual, "1 where a != b, else 0.", [
        &["_not_equal", "_Not_Equal"], &["broadcast_not_equal"],
        &["_not_equal_scalar", "_NotEqualScalar"], &[]]),
    (Binary::Greater, "1 where a > b, else 0.", [
        &["_greater", "_Greater"], &["broadcast_greater"],
        &["_greater_scalar", "_GreaterScalar"], &[]]),
    (Binary::GreaterEqual, "1 where a >= b, else 0.", [
        &["_greater_equal", "_Greater_Equal"], &["broadcast_greater_equal"],
        &["_greater_equal_scalar", "_GreaterEqualScalar"], &[]]),
    (Binary::Lesser, "1 where a < b, else 0.", [
        &["_lesser", "_Lesser"], &["broadcast_lesser"], &["_lesser_scalar", "_LesserScalar"], &[]]),
    (Binary::LesserEqual, "1 where a <= b, else 0.", [
        &["_lesser_equal", "_Lesser_Equal"], &["broadcast_lesser_equal"],
        &["_lesser_equal_scalar", "_LesserEqualScalar"], &[]]),
    (Binary::LogicalAnd, "1 where neither is zero, else 0.", [
        &["_logical_and", "_Logical_And"], &["broadcast_logical_and"],
        &["_logical_and_scalar", "_LogicalAndScalar"], &[]]),
    (Binary::LogicalOr, "1 where either is not zero, else 0.", [
        &["_logical_or", "_Logical_Or"], &["broadcast_logical_or"],
        &["_logical_or_scalar", "_LogicalOrScalar"], &[]]),
    (Binary::LogicalXor, "1 where exactly one is not zero, else 0.", [
        &["_logical_xor", "_Logical_Xor"], &["broadcast_logical_xor"],
        &["_logical_xor_scalar", "_LogicalXorScalar"], &[]]),
];

params! {
    pub struct ScalarParams {
        /// The other operand.
        scalar: f64 = "1",
        /// Cast the scalar to an integer array's type. If off, such an array becomes float64.
        is_int: bool = "1",
    }
}

params! {
    struct SumParams {
        /// The number of arrays.
        num_args: i32,
    }
}

pub fn named<P: crate::base::params::Params>(names: Names, about: &'static str) -> Op<P> {
    Op::new(names[0], about).aliases(&names[1..]).elementwise()
}

pub fn of_two_arrays(op: Op, function: Binary) -> OpDef {
    op.lower(move |_, _| Some(Primitive::Map(Formula::binary(function))))
        .gradient(move |_, b| b.set_for_binary(function))
        .compute(move |_, call| call.outputs[0].zip(function, &call.inputs[0], &call.inputs[1]))
}

impl ScalarParams {
    /// The dtype in which the scalar meets an array, and that of an arithmetic result.
    pub fn promoted(&self, array: DType) -> DType {
        match array {
            _ if !array.is_float() && !self.is_int => DType::F64,
            DType::Bool => DType::I64,
            _ => array,
        }
    }
}

pub fn promoted_by_scalar(
    p: &ScalarParams,
    inputs: &mut [Option<DType>],
    outputs: &mut [Option<DType>],
) -> Result<()> {
    match inputs[0] {
        Some(array) => infer::set_type(&mut outputs[0], p.promoted(array)),
        None => infer::unify_types(inputs, outputs),
    }
}

/// `scalar_type` gives the dtype that the scalar takes, from that of the array.
pub fn with_scalar(
    op: Op<ScalarParams>,
    function: Binary,
    scalar_first: bool,
    scalar_type: fn(&ScalarParams, DType) -> DType,
) -> OpDef {
    let lower = move |p: &ScalarParams, _: &Site| {
        let (array, scalar) = (Operand::Input(0), Operand::Number(p.scalar));
        let (a, b) = if scalar_first { (scalar, array) } else { (array, scalar) };
        Some(Primitive::Map(Formula(vec![Part::Zip(function, a, b)])))
    };
    op.lower(lower)
        .gradient(move |p, b| {
            b.set_for_operands(
                function,
                if scalar_first { [Err(p.scalar), Ok(0)] } else { [Ok(0), Err(p.scalar)] },
            )
        })
        .compute(move |p, call| {
            let array = &call.inputs[0];
            let scalar = array.constant_as(p.scalar.into(), scalar_type(p, array.dtype()))?;
            let (a, b) = if scalar_first { (&scalar, array) } else { (array, &scalar) };
            call.outputs[0].zip(function, a, b)
        })
}

fn sum_of_arrays(_: &SumParams, call: &Call) -> Result<()> {
    let out = &call.outputs[0];
    match call.inputs {
        [only] => out.assign(only),
        [first, second] => out.zip(Binary::Add, first, second),
        inputs
            if inputs.len() <= Formula::MAX_INPUTS && out.dtype().compute_type() == DType::F32 =>
        {
            let mut sum = Formula::default();
            (1..inputs.len()).fold(Operand::Input(0), |so_far, input| {
                sum.push(Part::Zip(Binary::Add, so_far, Operand::Input(input)))
            });
            out.evaluate(&sum, inputs)
        }
        inputs => {
            let sum_type = match out.dtype() {
                dtype if !dtype.is_float() => dtype,
                _ if inputs.len() > LONG_SUM => DType::F64,
                dtype => dtype.compute_type(),
            };
            let sum =
                if sum_type == out.dtype() { out } else { &out.scratch(out.shape(), sum_type)? };
            sum.zip(Binary::Add, &inputs[0], &inputs[1])?;
            inputs[2..].iter().try_for_each(|input| sum.zip(Binary::Add, sum, input))?;
            out.assign(sum)
        }
    }
}

fn root_of_last_extent(shape: &[usize]) -> f64 {
    shape.last().map_or(1.0, |&extent| extent as f64).sqrt()
}

pub fn ops() -> Vec<OpDef> {
    let binary = |names, about| named(names, about).inputs(&["lhs", "rhs"]);
    let mut ops = vec![
        of_two_arrays(binary(&["_grad_add"], "The elementwise sum of two gradients."), Binary::Add),
        Op::<SumParams>::new("add_n", "The elementwise sum of any number of arrays.")
            .aliases(&["ElementWiseSum", "_sparse_ElementWiseSum", "_sparse_add_n"])
            .inputs(&["args[]"])
            .numbered_inputs("arg", |p| p.num_args as usize)
            .counts_its_inputs()
            .advertise("num_args", None)
            .in_place(&[0, 1])
            .output_order(OutputOrder::LikeInputs)
            .lower(|p, _| (p.num_args == 2).then(|| Primitive::Map(Formula::binary(Binary::Add))))
            .gradient(|_, b| {
                (0..b.input_count()).for_each(|input| b.set(input, b.head(0)));
                Ok(())
            })
            .compute(sum_of_arrays),
        Op::<()>::new("_contrib_div_sqrt_dim", "Divides by the square root of the last extent.")
            .elementwise()
            .types(infer::same_float_type)
            .lower(|_, site| {
                let root = Operand::Number(root_of_last_extent(site.shape()));
                Some(Primitive::Map(Formula(vec![Part::Zip(Binary::Div, Operand::Input(0), root)])))
            })
            .gradient(|_, b| {
                b.set(0, b.op("_contrib_div_sqrt_dim", &[b.head(0)], &[])?);
                Ok(())
            })
            .compute(|_, call| {
                let x = &call.inputs[0];
                call.outputs[0].zip(Binary::Div, x, &x.constant(root_of_last_extent(x.shape()))?)
            }),
    ];
    for &(names, function, about) in UNARY {
        ops.push(super::activation::of_one_array(named(names, about), move |()| function));
    }
    for &(function, about, [same_shape, broadcast, scalar_last, scalar_first]) in BINARY {
        use Binary::*;
        let is_arithmetic =
            matches!(function, Add | Sub | Mul | Div | Mod | Power | Maximum | Minimum | Hypot);
        ops.push(of_two_arrays(binary(same_shape, about), function));
        ops.push(of_two_arrays(binary(broadcast, about).shapes(infer::broadcast), function));
        for (names, is_first) in [(scalar_last, false), (scalar_first, true)] {
            if !names.is_empty() {
                let op = named(names, about);
                let op = if is_arithmetic { op.types(promoted_by_scalar) } else { op };
                ops.push(with_scalar(op, function, is_first, ScalarParams::promoted));
            }
        }
    }
    ops
}
