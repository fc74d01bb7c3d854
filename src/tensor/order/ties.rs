//! The order of equal elements.
//!
//! The original sorts with GNU's introsort, or selects with a heap, and neither is stable. Programs
//! depend on the outcome all the same: a sampler that sorts by class picks other samples under
//! another order. So a line with ties is put in order by these same two methods.

/// Leaves the `count` items of smallest key at the front, in order.
pub fn order<T: Copy>(items: &mut [T], count: usize, key: &impl Fn(T) -> u64) {
    if count * 8 > items.len() {
        introsort(items, 2 * items.len().ilog2(), key)
    } else {
        heap_select(items, count, key)
    }
}

fn introsort<T: Copy>(items: &mut [T], depth_left: u32, key: &impl Fn(T) -> u64) {
    if items.len() <= 16 {
        return items.sort_by_key(|&item| key(item));
    }
    if depth_left == 0 {
        return heap_select(items, items.len(), key);
    }
    let candidates = [1, items.len() / 2, items.len() - 1];
    let [a, b, c] = candidates.map(|at| key(items[at]));
    let median = match (a < b, b < c, a < c) {
        (true, true, _) | (false, false, false) => 1,
        (true, false, false) | (false, _, true) => 0,
        _ => 2,
    };
    items.swap(0, candidates[median]);
    let (pivot, mut low, mut high) = (key(items[0]), 1, items.len() - 1);
    loop {
        while key(items[low]) < pivot {
            low += 1;
        }
        while pivot < key(items[high]) {
            high -= 1;
        }
        if low >= high {
            break;
        }
        items.swap(low, high);
        (low, high) = (low + 1, high - 1);
    }
    let (smaller, larger) = items.split_at_mut(low);
    introsort(smaller, depth_left - 1, key);
    introsort(larger, depth_left - 1, key);
}

fn heap_select<T: Copy>(items: &mut [T], count: usize, key: &impl Fn(T) -> u64) {
    (0..count / 2).rev().for_each(|top| sift(&mut items[..count], top, key));
    for next in count..items.len() {
        if key(items[next]) < key(items[0]) {
            items.swap(0, next);
            sift(&mut items[..count], 0, key);
        }
    }
    for end in (1..count).rev() {
        items.swap(0, end);
        sift(&mut items[..end], 0, key);
    }
}

/// Moves the item at `top` to a leaf along the larger children, and then up to its place.
fn sift<T: Copy>(heap: &mut [T], top: usize, key: &impl Fn(T) -> u64) {
    let mut at = top;
    while 2 * at + 1 < heap.len() {
        let left = 2 * at + 1;
        let child = left
            + usize::from(heap.get(left + 1).is_some_and(|&right| key(right) >= key(heap[left])));
        heap.swap(at, child);
        at = child;
    }
    while at > top && key(heap[(at - 1) / 2]) < key(heap[at]) {
        heap.swap(at, (at - 1) / 2);
        at = (at - 1) / 2;
    }
}
