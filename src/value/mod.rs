//! Values as people and programs write them, read exactly into PostgreSQL's types. Pure.

pub mod binary;
mod decimal;
pub mod object;
pub mod time;
