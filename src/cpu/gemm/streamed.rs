//! Weights that are packed block by block, just before each block is used.
//!
//! Weights too large for the caches come from main memory in any form. Packing them on the way costs
//! as much as 5 to 20 more rows, by processor, and spares a second copy of them.

use super::Packed;
use super::micro_kernel::Prefetcher;
use crate::base::{DType, Result};
use crate::cpu::View;
use crate::cpu::memory::Block;
use crate::cpu::per_thread::PerThread;
use crate::cpu::simd::{MAX_LANES, load_columns, vectorized};
use crate::cpu::view::Ptr;
use std::cell::Cell;
use std::ops::Range;

/// The most rows of `A` that pass over one block, and so use one packing.
pub const MAX_ROWS: usize = 256;

/// A matrix whose columns each lie in one run, by channel and then by tap.
#[derive(Clone, Copy)]
pub struct Streamed<'a> {
    weights: View<'a>,
    pub columns: usize,
    pub channels: usize,
    pub taps: usize,
}

impl<'a> Streamed<'a> {
    /// `weights` is `[N, C, kernel...]`. Gives nothing where a packed copy serves `rows` better.
    pub fn of(weights: View<'a>, rows: usize, copy_is_kept: bool) -> Option<Self> {
        let (columns, channels) = (weights.shape()[0], weights.shape()[1]);
        let pays_off = !copy_is_kept || rows >= 160 && weights.len() >= 1 << 18;
        let is_usable = weights.dtype() == DType::F32 && weights.layout().is_plain();
        (is_usable && pays_off && rows <= MAX_ROWS && columns.min(channels) >= 128).then(|| Self {
            weights,
            columns,
            channels,
            taps: weights.len() / (columns * channels),
        })
    }

    fn start(&self, column: usize, channel: usize) -> Ptr<f32> {
        self.weights.ptr().at((column * self.channels + channel) * self.taps)
    }

    /// What packing these columns and channels will read.
    pub fn ahead(&self, columns: Range<usize>, channels: Range<usize>, turns: usize) -> Prefetcher {
        let runs = [columns.len(), channels.len() * self.taps, self.channels * self.taps];
        Prefetcher::new(self.start(columns.start, channels.start).get(), runs, turns)
    }

    /// Writes panels as `Packed` has them, whose depth runs by tap and then by channel.
    pub fn pack(&self, room: &PackBuffer, columns: Range<usize>, channels: Range<usize>) {
        let (width, depth) = (Packed::panel_width(), channels.len() * self.taps);
        assert!(columns.end <= self.columns && channels.end <= self.channels);
        assert!(columns.len().next_multiple_of(width) * depth <= room.len);
        for first in columns.clone().step_by(width) {
            let (to, from) = (
                room.start().at((first - columns.start) * depth),
                self.start(first, channels.start),
            );
            // SAFETY: both sides were checked above.
            unsafe { pack_panel(to, from, self, width.min(columns.end - first), channels.len()) };
        }
    }
}

vectorized! {
    /// # Safety
    /// The columns and channels must lie inside the weights at `from`, and fit the room at `to`.
    unsafe fn pack_panel<V>(to: Ptr<f32>, from: Ptr<f32>, matrix: &Streamed, columns: usize, channels: usize) {
        let (taps, width) = (matrix.taps, columns.next_multiple_of(V::LANES));
        let (depth, stride) = (channels * taps, (matrix.channels * taps) as isize);
        for column in (0..columns).step_by(V::LANES) {
            let (from, to) = (from.offset(column as isize * stride), to.at(column));
            let (mut channel, mut tap) = (0, 0);
            for k in (0..depth).step_by(V::LANES) {
                let (count, len) = (columns - column, depth - k);
                // SAFETY: the square lies inside the weights, and its rows inside the panel.
                unsafe {
                    let lines: [V; MAX_LANES] = if count.min(len) >= V::LANES {
                        load_columns(from.at(k).get(), stride, V::LANES, V::LANES)
                    } else {
                        load_columns(from.at(k).get(), stride, count, len)
                    };
                    for (i, line) in lines.iter().enumerate().take(V::LANES) {
                        if i < len {
                            line.without_subnormals().store(to.at((tap * channels + channel) * width).get());
                            (channel, tap) = if tap + 1 == taps { (channel + 1, 0) } else { (channel, tap + 1) };
                        }
                    }
                }
            }
        }
    }
}

/// Room for one packed block. A thread keeps its own, so that it stays in that core's cache.
pub struct PackBuffer {
    block: Block,
    len: usize,
}

static PACK_BUFFER: PerThread<Cell<Option<PackBuffer>>> = PerThread::new();

impl PackBuffer {
    pub fn take(len: usize) -> Result<Self> {
        let kept = PACK_BUFFER.with(Cell::take).flatten().filter(|room| room.len >= len);
        kept.map_or_else(|| Ok(Self { block: Block::floats(len)?, len }), Ok)
    }

    pub fn put_back(self) {
        PACK_BUFFER.with(|slot| slot.set(Some(self)));
    }

    pub fn start(&self) -> Ptr<f32> {
        Ptr(self.block.as_ptr())
    }
}
