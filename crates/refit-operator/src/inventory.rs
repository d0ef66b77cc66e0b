//! Turns a watch's lists and events into changes. An object that a new list lacks has been deleted meanwhile.

use std::collections::HashSet;

use refit_engine::{Object, Resource};

pub(crate) enum Change {
    Stored(Object),
    Gone(Resource, String),
    ListBegan(Resource),
    ListEnded(Resource),
}

pub(crate) struct Inventory {
    resource: Resource,
    known: HashSet<Box<str>>,
    /// Known from before the list under way, which has yet to show them.
    unlisted: HashSet<Box<str>>,
    /// The kind was not installed when it was last looked for.
    is_absent: bool,
    /// The watch went silent. Until a new list answers, the view is no worse than it was, and status can still say
    /// why it waits. So that list is announced only with its first object.
    is_restarting: bool,
}

impl Inventory {
    pub fn new(resource: Resource) -> Self {
        Self { resource, known: HashSet::new(), unlisted: HashSet::new(), is_absent: false, is_restarting: false }
    }

    pub fn note_restart(&mut self) {
        self.is_restarting = true;
    }

    pub fn begin_list(&mut self) -> Vec<Change> {
        self.unlisted.extend(self.known.drain());
        if self.is_absent || self.is_restarting { Vec::new() } else { vec![Change::ListBegan(self.resource)] }
    }

    pub fn store(&mut self, object: Object) -> Vec<Change> {
        self.unlisted.remove(object.key.as_str());
        self.known.insert(object.key.as_str().into());
        let began = std::mem::take(&mut self.is_restarting).then_some(Change::ListBegan(self.resource));
        began.into_iter().chain([Change::Stored(object)]).collect()
    }

    pub fn delete(&mut self, key: String) -> Vec<Change> {
        self.known.remove(key.as_str());
        vec![Change::Gone(self.resource, key)]
    }

    pub fn end_list(&mut self) -> Vec<Change> {
        (self.is_absent, self.is_restarting) = (false, false);
        self.drop_unlisted()
    }

    pub fn note_absence(&mut self) -> Vec<Change> {
        self.is_absent = true;
        self.unlisted.extend(self.known.drain());
        self.drop_unlisted()
    }

    fn drop_unlisted(&mut self) -> Vec<Change> {
        let gone = std::mem::take(&mut self.unlisted).into_iter().map(|key| Change::Gone(self.resource, key.into()));
        gone.chain([Change::ListEnded(self.resource)]).collect()
    }
}
