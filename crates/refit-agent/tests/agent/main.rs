//! The agent in a throwaway root.

mod host;
mod images;
mod root;
