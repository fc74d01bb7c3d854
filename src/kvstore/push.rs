//! Turns the arrays that are pushed for one key into one: summed over the devices, compressed, and
//! summed over the ranks.

use super::Key;
use super::dist::Peers;
use super::merge::{Compression, Merge};
use super::table::Entry;
use crate::base::context::DeviceKind;
use crate::base::{Context, DType, Result, ensure};
use crate::engine;
use crate::runtime::{Array, imperative};

const PINNED: Context = Context { kind: DeviceKind::CpuPinned, id: 0 };

/// How a store treats every push.
pub struct Rules<'a> {
    pub compression_threshold: Option<f32>,
    /// Otherwise it compresses their sum, which is what leaves the machine.
    pub compresses_each_device: bool,
    /// The result becomes the stored value, and so must not be the caller's own array.
    pub is_kept: bool,
    /// Otherwise arrays from GPUs are summed on the host.
    pub sums_on_gpus: bool,
    pub peers: Option<&'a Peers>,
}

/// A push whose memory is ready, but which has changed nothing yet.
pub struct Push {
    merges: Vec<Merge>,
    /// What this rank contributes.
    own: Array,
    /// For the sum over the ranks, if there are others.
    total: Option<Array>,
}

fn array_like(array: &Array, context: Context) -> Result<Array> {
    Array::of_storage(array.storage(), array.shape(), array.dtype(), context)
}

/// The array itself if kernels of that device can use it, else a copy there.
pub fn brought_to(context: Context, array: &Array) -> Result<Array> {
    if array.context().shares_memory_with(context) {
        return Ok(array.clone());
    }
    let copy = array_like(array, context)?;
    imperative::copy(array, &copy).map(|()| copy)
}

/// Where a key's arrays are summed. The keys take turns among the GPUs, and each then stays put.
fn place_of_sum(entry: &Entry, pushed: &[&Array], rules: &Rules) -> Context {
    let chosen = pushed[entry.number.unsigned_abs() as usize % pushed.len()].context();
    let needs_host = rules.peers.is_some()
        || rules.compression_threshold.is_some()
        || pushed.iter().any(|array| array.is_sparse());
    match [entry.value.context(), chosen].into_iter().find(|context| context.is_gpu()) {
        Some(gpu) if rules.sums_on_gpus && !needs_host => gpu,
        Some(_) => PINNED,
        None => Context::CPU,
    }
}

fn compression(entry: &Entry, threshold: f32, sources: &[Array]) -> Result<Compression> {
    let dtype = sources[0].dtype();
    ensure!(dtype == DType::F32, "gradient compression needs float32, not {dtype}");
    ensure!(!sources.iter().any(Array::is_sparse), "gradient compression needs dense arrays");
    let residual = |i: usize| match entry.residuals.get(i) {
        Some(residual) => Ok(residual.clone()),
        None => Array::zeros(entry.value.shape(), dtype, Context::CPU),
    };
    let count = sources.len().max(entry.residuals.len());
    Ok(Compression { threshold, residuals: (0..count).map(residual).collect::<Result<_>>()? })
}

impl Push {
    /// There is at least one array, and all have the entry's shape.
    pub fn prepare(key: &Key, entry: &Entry, pushed: &[&Array], rules: &Rules) -> Result<Self> {
        let one_dtype = pushed.iter().all(|source| source.dtype() == pushed[0].dtype());
        ensure!(one_dtype, "the arrays pushed for {key} differ in dtype");
        let place = place_of_sum(entry, pushed, rules);
        let mut sources =
            pushed.iter().map(|array| brought_to(place, array)).collect::<Result<Vec<_>>>()?;
        let mut merges = Vec::new();
        let mut merge = |sources, compression| -> Result<Vec<Array>> {
            let merge = Merge::new(sources, compression)?;
            let sum = merge.sum.clone();
            merges.push(merge);
            Ok(vec![sum])
        };
        match rules.compression_threshold {
            Some(threshold) => {
                if sources.len() > 1 && !rules.compresses_each_device {
                    sources = merge(sources, None)?;
                }
                let compression = compression(entry, threshold, &sources)?;
                sources = merge(sources, Some(compression))?;
            }
            None if sources.len() > 1 || rules.is_kept && rules.peers.is_none() => {
                sources = merge(sources, None)?;
            }
            None => {}
        }
        let own = sources.remove(0);
        let total = rules.peers.map(|_| array_like(&own, place)).transpose()?;
        Ok(Self { merges, own, total })
    }

    /// Queues the work, and returns the array that it fills.
    pub fn start(self, key: &Key, entry: &mut Entry, rules: &Rules) -> Result<Array> {
        for merge in self.merges {
            merge.start()?;
            if let Some(compression) = merge.compression {
                entry.residuals = compression.residuals;
            }
        }
        let Some((peers, total)) = rules.peers.zip(self.total) else { return Ok(self.own) };
        peers.sum((key, entry.number), &self.own, &total, rules.compression_threshold);
        entry.last_total = total.var().clone();
        if engine::is_naive() {
            total.wait_to_read()?;
        }
        Ok(total)
    }
}
