//! Tests that need no server.

#![allow(clippy::unwrap_used)]

mod crds;
mod model;
mod traces;
