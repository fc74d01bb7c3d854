use super::*;
use proptest::prelude::*;

/// A plain float32 tensor of values in `[-1, 1)` that depend on `seed`.
pub fn noise(shape: &[usize], seed: u64) -> Tensor {
    let tensor = Tensor::empty(shape, DType::F32, Context::CPU).unwrap();
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let next = |value: &mut f32| {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        *value = (state >> 40) as f32 / (1 << 23) as f32 - 1.0;
    };
    let fill = |values: &mut [f32]| {
        values.iter_mut().for_each(next);
        Ok(())
    };
    tensor.write(fill).unwrap();
    tensor
}

/// The elements of a float32 view, found one by one and without any kernel.
pub fn elements(tensor: &Tensor) -> Vec<f32> {
    let whole = tensor.with_layout(Layout::plain(&[tensor.buffer.len() / 4]));
    let values = whole.lend::<f32>();
    (0..tensor.len()).map(|index| values[tensor.layout().position(index)]).collect()
}

/// A view of `shape` whose axes are shuffled, stepped and reversed in memory.
fn scrambled(shape: &[usize], order: &[usize], steps: &[isize], seed: u64) -> Tensor {
    let stored: Vec<_> =
        order.iter().map(|&axis| shape[axis] * steps[axis].unsigned_abs()).collect();
    let inverse: Vec<_> =
        (0..order.len()).map(|axis| order.iter().position(|&a| a == axis).unwrap()).collect();
    let base = noise(&stored, seed).permute(&inverse);
    let layout = (0..shape.len()).fold(base.layout().clone(), |layout, axis| {
        let start = if steps[axis] < 0 { layout.shape[axis].saturating_sub(1) } else { 0 };
        layout.slice(axis, start, shape[axis], steps[axis])
    });
    base.with_layout(layout)
}

fn scrambling() -> impl Strategy<Value = (Vec<usize>, Vec<isize>)> {
    let steps = prop::collection::vec(prop::sample::select(&[1isize, 1, 1, 1, 2, -1][..]), 3);
    (Just(vec![0, 1, 2]).prop_shuffle(), steps)
}

/// Each of the kernel's short ways gives what the parts give one by one.
#[test]
fn formulas_of_bytes_agree_with_their_parts() {
    use Operand::{Input, Number};
    use Part::{Map, Zip};
    let cheap = [Zip(Binary::Mul, Input(0), Number(0.37))];
    let costly = [cheap[0], Map(Unary::Sin, Operand::Part(0)), Map(Unary::Tanh, Operand::Part(1))];
    let bytes = [DType::I8, DType::U8];
    for (from, to) in
        bytes.into_iter().flat_map(|from| [DType::I8, DType::U8, DType::F32].map(|to| (from, to)))
    {
        let x = Tensor::empty(&[90, 29], from, Context::CPU).unwrap();
        x.tabulate(|index| index as i64 * 7).unwrap();
        for (start, factor, rectifies) in
            [(&cheap[..], 3.1, false), (&cheap, -2.0, true), (&costly, 200.0, true)]
        {
            let mut formula = Formula(start.into());
            let bounds = if to == DType::U8 { [0.0, 255.0] } else { [-128.0, 127.0] };
            let operands = [Operand::Part(start.len() - 1), Number(factor)];
            let rounded = formula.append(&Formula::rounding(bounds), |input| operands[input]);
            formula.0.extend(rectifies.then_some(Map(Unary::Relu, rounded)));
            let want = x.scratch(x.shape(), DType::F32).unwrap();
            want.evaluate(&formula, &[x.copy_as(DType::F32).unwrap()]).unwrap();
            let wide = x.scratch(&[90, 60], to).unwrap();
            for step in [1, 2] {
                let out = wide.with_layout(wide.layout().slice(1, 1, 29, step));
                out.evaluate(&formula, std::slice::from_ref(&x)).unwrap();
                assert_eq!(*out.read::<f32>().unwrap(), *want.read::<f32>().unwrap(), "{formula}");
            }
        }
    }
}

/// The factors are powers of two, so that no order of the arithmetic rounds.
#[test]
fn linear_formulas_of_bytes_agree_with_their_parts() {
    use Binary::{Add, Mul};
    use Operand::{Input, Number, Part as Earlier};
    use Part::{Map, Zip};
    let starts = [
        vec![Zip(Mul, Input(0), Input(2)), Zip(Add, Earlier(0), Input(3))],
        vec![
            Zip(Mul, Input(0), Number(0.5)),
            Zip(Mul, Earlier(0), Input(2)),
            Map(Unary::Relu, Earlier(1)),
        ],
        vec![
            Zip(Mul, Input(0), Number(-2.0)),
            Zip(Mul, Input(1), Number(0.25)),
            Zip(Add, Earlier(0), Earlier(1)),
        ],
        vec![Zip(Mul, Input(0), Number(-2.0)), Map(Unary::Relu, Earlier(0))],
        vec![Zip(Mul, Input(0), Number(2.0)), Zip(Add, Earlier(0), Input(3))],
    ];
    let numbers = |shape: &[usize], dtype, step: i64| {
        let all = Tensor::empty(shape, dtype, Context::CPU).unwrap();
        all.tabulate(|index| index as i64 * step % 251 - if dtype == DType::U8 { 0 } else { 120 })
            .unwrap();
        all
    };
    for (channels, to, other) in
        [(8, DType::I8, DType::U8), (37, DType::U8, DType::I8), (64, DType::I8, DType::I8)]
    {
        let image = |dtype, step| numbers(&[2, 3, 5, channels], dtype, step).move_axis(3, 1);
        for (start, vector_shape) in starts.iter().flat_map(|start| {
            [[1, channels, 1, 1], [2, channels, 1, 1], [1, 1, 1, 5]].map(|shape| (start, shape))
        }) {
            let mut formula = Formula(start.clone());
            let bounds = if to == DType::U8 { [0.0, 255.0] } else { [-128.0, 127.0] };
            let operands = [Earlier(start.len() - 1), Number(0.125)];
            formula.append(&Formula::rounding(bounds), |input| operands[input]);
            let vectors = [3, 11].map(|step| numbers(&vector_shape, DType::F32, step));
            let inputs = [[image(to, 7), image(other, 13)], vectors].concat();
            let want = inputs[0].scratch(inputs[0].shape(), DType::F32).unwrap();
            want.evaluate(&formula, &inputs).unwrap();
            let slice = numbers(&[2, 3, 5, 99], to, 1).narrow(3, 2, channels).move_axis(3, 1);
            for out in [image(to, 1), slice, inputs[0].clone()] {
                out.evaluate(&formula, &inputs).unwrap();
                assert_eq!(*out.read::<f32>().unwrap(), *want.read::<f32>().unwrap(), "{formula}");
            }
        }
    }
}

proptest! {
    #[test]
    fn copies_and_sums_follow_any_strides(
        shape in (0..5usize, 1..70usize, 1..90usize), a in scrambling(), b in scrambling(), out in scrambling(),
        broadcast_axis in 0..5usize,
    ) {
        let shape = [shape.0, shape.1, shape.2];
        let mut b_shape = shape;
        if let Some(extent) = b_shape.get_mut(broadcast_axis) {
            *extent = 1;
        }
        let (a, b) = (scrambled(&shape, &a.0, &a.1, 1), scrambled(&b_shape, &b.0, &b.1, 2));
        let out = scrambled(&shape, &out.0, &out.1, 3);
        let stretched = elements(&b.broadcast_to(&shape).unwrap());
        out.assign(&b).unwrap();
        prop_assert_eq!(&elements(&out), &stretched);
        out.zip(Binary::Add, &a, &out).unwrap();
        let sums: Vec<_> = elements(&a).iter().zip(&stretched).map(|(a, b)| a + b).collect();
        prop_assert_eq!(&elements(&out), &sums);
        prop_assert_eq!(&out.copy_as(DType::F64).unwrap().read::<f32>().unwrap()[..], &sums[..]);
    }
}

#[test]
fn integers_wrap_and_never_trap() {
    let of =
        |value: i64| Tensor::empty(&[], DType::I64, Context::CPU).unwrap().constant(value).unwrap();
    let cases = [
        (Binary::Div, i64::MIN, -1, i64::MIN),
        (Binary::Div, 7, 0, 0),
        (Binary::Mod, i64::MIN, -1, 0),
        (Binary::Mod, -7, 2, 1),
        (Binary::Add, i64::MAX - 1, 1, i64::MAX),
        (Binary::Power, 3, 39, 4_052_555_153_018_976_267),
    ];
    for (function, a, b, want) in cases {
        let out = of(0);
        out.zip(function, &of(a), &of(b)).unwrap();
        assert_eq!(out.read::<i64>().unwrap()[0], want, "{function:?}");
    }
}

#[test]
fn a_lent_slice_keeps_other_handles_off_its_memory() {
    use crate::base::error::catch_panic;
    let whole = Tensor::empty(&[8], DType::F32, Context::CPU).unwrap();
    whole.fill(1.0).unwrap();
    let [front, middle, back] = [0, 2, 4].map(|start| whole.narrow(0, start, 4));
    type Access<'a> = &'a dyn Fn(&Tensor) -> Result<()>;
    let reads: [Access; 2] =
        [&|other| other.read::<f32>().map(drop), &|other| other.copy_as(DType::F64).map(drop)];
    let writes: [Access; 3] =
        [&|other| other.write::<f32>(|_| Ok(())), &|other| other.fill(2.0), &|other| {
            other.map(Unary::Exp, other)
        }];
    for access in reads.iter().chain(&writes) {
        let while_writing = |other| catch_panic(|| front.write::<f32>(|_| access(other)));
        assert!(while_writing(&middle).unwrap_err().message().contains("is lent"));
        while_writing(&back).unwrap();
    }
    let values = front.read::<f32>().unwrap();
    assert!(reads.iter().all(|access| access(&middle).is_ok()));
    assert!(writes.iter().all(|access| catch_panic(|| access(&middle)).is_err()));
    std::thread::scope(|scope| assert!(scope.spawn(|| middle.fill(3.0)).join().is_err()));
    assert_eq!(*values, [1.0; 4]);
    drop(values);
    middle.fill(3.0).unwrap();
}

#[test]
fn several_values_of_a_formula_are_written_from_the_inputs_as_they_were() {
    let [a, b] = [1.0, 10.0].map(|start| {
        let range = Tensor::empty(&[3], DType::F32, Context::CPU).unwrap();
        range.fill_range(start, 1.0, 1).map(|()| range).unwrap()
    });
    let mut formula = Formula::binary(Binary::Add);
    let is_second = formula.push(Part::Zip(Binary::Equal, Operand::Input(0), Operand::Number(2.0)));
    let chosen = formula.push(Part::Choose(is_second, Operand::Input(0), Operand::Input(1)));
    let results = [(&a, Operand::Part(0)), (&b, chosen)];
    Tensor::evaluate_many(&results, &formula, &[&a, &b], DType::F64).unwrap();
    assert_eq!(
        [a, b].map(|all| all.read::<f32>().unwrap().to_vec()),
        [[11.0, 13.0, 15.0], [10.0, 2.0, 12.0]]
    );
}
