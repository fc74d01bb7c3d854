//! The values that a backward pass needs. One that is about to be overwritten is copied first, so a
//! program may reuse a mask or a buffer before it goes backward.

use super::{Origin, Tracked};
use crate::base::sync::Mutex;
use crate::base::{Result, ensure, thread_state};
use crate::runtime::Array;
use crate::runtime::imperative::{self, Env};
use smallvec::SmallVec;
use std::sync::{Arc, OnceLock, Weak};

pub enum Saved {
    /// The backward pass sees what the array holds by then. MXNet programs rely on that for
    /// parameters, and for an executor's arrays: they set a label between the two passes.
    Live(Array),
    Frozen(Arc<Frozen>),
}

pub struct Frozen {
    array: Array,
    copy: OnceLock<Array>,
    /// Foreign code holds the array itself, so a copy would be of no use.
    is_foreign: bool,
}

/// The frozen values in one storage. Those that are gone are dropped when the list is full.
type Watchers = Mutex<SmallVec<[Weak<Frozen>; 2]>>;

fn watchers(array: &Array) -> Option<&Watchers> {
    array.var().attachment().get()?.downcast_ref()
}

impl Saved {
    pub fn input(input: &Tracked, is_state: bool, env: Env) -> Self {
        if is_state || matches!(input.origin, Some(Origin::Variable(_))) {
            Self::Live(input.array.clone())
        } else {
            Self::output(&input.array, env)
        }
    }

    pub fn output(array: &Array, env: Env) -> Self {
        if env.in_executor { Self::Live(array.clone()) } else { Self::frozen(array, false) }
    }

    /// While this lives, a recorded call may not write the array.
    pub fn by_foreign_code(array: &Array) -> Self {
        Self::frozen(array, true)
    }

    fn frozen(array: &Array, is_foreign: bool) -> Self {
        let frozen = Arc::new(Frozen { array: array.clone(), copy: OnceLock::new(), is_foreign });
        array.var().attachment().get_or_init(|| Box::new(Watchers::default()));
        let mut list = watchers(array).expect("it was just attached").lock();
        if list.len() == list.capacity() {
            list.retain(|watcher| watcher.strong_count() > 0);
            let room = list.len();
            list.reserve(room);
        }
        list.push(Arc::downgrade(&frozen));
        Self::Frozen(frozen)
    }

    /// The array that the call was given.
    pub fn array(&self) -> &Array {
        match self {
            Self::Live(array) => array,
            Self::Frozen(frozen) => &frozen.array,
        }
    }

    pub fn copy(&self) -> Option<&Array> {
        if let Self::Frozen(frozen) = self { frozen.copy.get() } else { None }
    }

    /// What the backward pass is to read.
    pub fn value(&self) -> Array {
        self.copy().unwrap_or(self.array()).clone()
    }
}

/// Call this before any write to an array that a program can reach. It copies every frozen value in
/// the storage, so that each is looked at once however many parts are written one by one.
pub fn preserve_before_writing(target: &Array) -> Result<()> {
    let Some(list) = watchers(target) else { return Ok(()) };
    let watching = std::mem::take(&mut *list.lock());
    let mut latest: Option<Arc<Frozen>> = None;
    let outcome = watching.iter().filter_map(Weak::upgrade).try_for_each(|frozen| {
        if frozen.is_foreign {
            ensure!(
                !(thread_state::is_recording() && frozen.array.overlaps(target)),
                "Inplace operations (+=, -=, x[:]=, etc) on an input of an autograd.Function are \
                 not supported when recording. Call backward first, or write to a copy"
            );
            return Ok(());
        }
        let twin = latest.as_ref().filter(|latest| latest.array.is_same(&frozen.array));
        let copy = match twin.and_then(|twin| twin.copy.get()) {
            Some(copy) => copy.clone(),
            None => imperative::duplicate(&frozen.array)?,
        };
        frozen.copy.get_or_init(|| copy);
        latest = Some(frozen);
        Ok(())
    });
    let has_no_copy =
        |watcher: &Weak<Frozen>| watcher.upgrade().is_some_and(|it| it.copy.get().is_none());
    let still_watching: Vec<_> = watching.into_iter().filter(has_no_copy).collect();
    list.lock().extend(still_watching);
    outcome
}
