//! Each kind of word that this machine has gives the sums of exact arithmetic.

use super::{Ending, Panels, multiply};
use crate::base::{Context, DType, Layout};
use crate::cpu::simd::dot::Word;
use crate::cpu::{Buffer, View};
use proptest::prelude::*;

fn buffer_of(bytes: &[u8]) -> Buffer {
    let (buffer, layout) =
        (Buffer::new(bytes.len(), Context::CPU).unwrap(), Layout::plain(&[bytes.len()]));
    View::new(&buffer, DType::U8, &layout).with_bytes_mut(|all| all.copy_from_slice(bytes));
    buffer
}

/// With many of the extremes of both dtypes.
fn bytes(len: usize) -> impl Strategy<Value = Vec<u8>> {
    let extreme = || prop::sample::select(&[0, 1, 2, 64, 65, 127, 128, 129, 191, 192, 255][..]);
    prop_oneof![
        prop::collection::vec(prop_oneof![any::<u8>(), extreme()], len),
        extreme().prop_map(move |byte| vec![byte; len])
    ]
}

fn operands() -> impl Strategy<Value = ([usize; 4], Vec<u8>, Vec<u8>)> {
    (1..3usize, 1..20usize, 1..140usize, 1..80usize).prop_flat_map(
        |(groups, rows, columns, depth)| {
            (
                Just([groups, rows, columns, depth]),
                bytes(groups * rows * depth),
                bytes(groups * columns * depth),
            )
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]
    #[test]
    fn sums_of_bytes_are_exact(([groups, rows, columns, depth], a, b) in operands(), is_signed: bool) {
        let (dtype, [left, right]) = (if is_signed { DType::I8 } else { DType::U8 }, [&a, &b].map(|all| buffer_of(all)));
        let [a_layout, b_layout] = [rows, columns].map(|count| Layout::plain(&[groups, count, depth]));
        let sum = |index: usize| {
            let (row, channel) = (index / (groups * columns), index % (groups * columns));
            let pairs = a[(channel / columns * rows + row) * depth..][..depth].iter().zip(&b[channel * depth..]);
            pairs.map(|(&a, &b)| if is_signed { i32::from(a as i8) } else { a.into() } * i32::from(b as i8)).sum::<i32>()
        };
        let layout = Layout::plain(&[rows, groups * columns]);
        for word in [Word::Bytes, Word::BytePairs, Word::SignedPairs, Word::SignedBytes, Word::Shorts].into_iter().filter(|word| word.is_supported()) {
            let panels = Panels::new(View::new(&right, DType::I8, &b_layout), word).unwrap();
            let out = buffer_of(&vec![1; 4 * layout.len()]);
            let out = View::new(&out, DType::I32, &layout);
            multiply(out, View::new(&left, dtype, &a_layout), 0, &panels, Ending::Exact).unwrap();
            prop_assert_eq!(out.as_slice::<i32>(), Vec::from_iter((0..layout.len()).map(sum)), "{:?}", word);
        }
    }
}
