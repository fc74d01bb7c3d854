//! Operators that pick or place elements by index.

use super::prelude::*;
use crate::base::Layout;

/// Replaces two axes with a last one that runs along their diagonal number `k`.
pub fn diagonal(layout: &Layout, [rows, columns]: [usize; 2], k: i64) -> Layout {
    let (skipped, shortened) = (k.unsigned_abs() as usize, if k < 0 { rows } else { columns });
    let rest = layout.slice(shortened, skipped, layout.shape[shortened].saturating_sub(skipped), 1);
    let others: Shape = (0..rest.shape.len()).filter(|&i| i != rows && i != columns).collect();
    let mut result = rest.permute(&others);
    result.shape.push(rest.shape[rows].min(rest.shape[columns]));
    result.strides.push(rest.strides[rows] + rest.strides[columns]);
    result
}

pub fn ops() -> Vec<OpDef> {
    Vec::new()
}
