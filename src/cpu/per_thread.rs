//! Thread-local values that are dropped when their thread ends. `thread_local!` has glibc note down
//! each destructor, and glibc aborts if it has no memory for the note. Thread keys only fail.

use crate::os::threads::Key;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::OnceLock;

pub struct PerThread<T> {
    key: OnceLock<Option<Key>>,
    _value: PhantomData<fn() -> T>,
}

impl<T: Default> PerThread<T> {
    pub const fn new() -> Self {
        Self { key: OnceLock::new(), _value: PhantomData }
    }

    /// Gives `None`, and does not run `body`, if the system has no room for this thread's value.
    #[inline]
    pub fn with<R>(&'static self, body: impl FnOnce(&T) -> R) -> Option<R> {
        let key = (*self.key.get_or_init(Self::make_key))?;
        // SAFETY: the key is ours, and holds null or a box that lives until this thread ends.
        let value = unsafe { key.get().cast::<T>().as_ref() };
        value.or_else(|| Self::make_value(key)).map(body)
    }

    fn make_key() -> Option<Key> {
        unsafe extern "C" fn free<T>(value: *mut c_void) {
            // SAFETY: the system passes what `make_value` stored, once.
            drop(unsafe { Box::from_raw(value.cast::<T>()) });
        }
        Key::new(free::<T>)
    }

    #[cold]
    fn make_value<'thread>(key: Key) -> Option<&'thread T> {
        let value = Box::into_raw(Box::<T>::default());
        // SAFETY: the box is handed to the key, or else freed here.
        unsafe {
            if !key.set(value.cast()) {
                drop(Box::from_raw(value));
                return None;
            }
            Some(&*value)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::PerThread;
    use std::cell::Cell;
    use std::sync::Arc;

    #[test]
    fn each_thread_has_its_own_value_until_it_ends() {
        static SLOT: PerThread<Cell<Option<Arc<()>>>> = PerThread::new();
        let shared = Arc::new(());
        SLOT.with(|slot| slot.set(Some(shared.clone())));
        let other = shared.clone();
        let found = std::thread::spawn(|| SLOT.with(|slot| slot.replace(Some(other))));
        assert_eq!(found.join().unwrap(), Some(None));
        assert_eq!(Arc::strong_count(&shared), 2);
    }
}
