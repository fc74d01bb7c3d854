//! Replaces bytes by their entries in a table of 256.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

/// Whether the processor looks up a whole vector at once.
pub fn is_in_registers() -> bool {
    #[cfg(target_arch = "x86_64")]
    return super::isa() == super::Isa::Avx512 && is_x86_feature_detected!("avx512vbmi");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// The two slices are equally long.
pub fn look_up(table: &[u8; 256], x: &[u8], out: &mut [u8]) {
    let done = match is_in_registers() {
        // SAFETY: the processor has the instructions.
        #[cfg(target_arch = "x86_64")]
        true => unsafe { look_up_vectors(table, x, out) },
        _ => 0,
    };
    out[done..].iter_mut().zip(&x[done..]).for_each(|(out, &x)| *out = table[usize::from(x)])
}

/// Returns how many bytes it has done.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512vbmi")]
fn look_up_vectors(table: &[u8; 256], x: &[u8], out: &mut [u8]) -> usize {
    // SAFETY: it is given the bytes of one vector.
    let load = |bytes: &[u8; 64]| unsafe { _mm512_loadu_si512(bytes.as_ptr().cast()) };
    let (quarters, vectors) = (table.as_chunks().0, out.as_chunks_mut::<64>().0);
    let [a, b, c, d] =
        [load(&quarters[0]), load(&quarters[1]), load(&quarters[2]), load(&quarters[3])];
    for (out, x) in vectors.iter_mut().zip(x.as_chunks().0) {
        let x = load(x);
        let (low, high) = (_mm512_permutex2var_epi8(a, x, b), _mm512_permutex2var_epi8(c, x, d));
        let entries = _mm512_mask_blend_epi8(_mm512_movepi8_mask(x), low, high);
        // SAFETY: there is room for one vector.
        unsafe { _mm512_storeu_si512(out.as_mut_ptr().cast(), entries) };
    }
    64 * vectors.len()
}
