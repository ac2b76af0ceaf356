//! System calls on users' files, made so that none follows a link, crosses a mount or opens a special file.

pub mod attributes;
pub mod contents;
pub mod open;
pub mod root;
pub mod stat;
