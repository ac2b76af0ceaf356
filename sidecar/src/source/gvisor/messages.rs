//! The fields that we use of gVisor's trace points. Text is kept as bytes, since a path need not be UTF-8.

use prost::Message;

pub const CONTAINER_START: u16 = 1;
pub const CLONE: u16 = 2;
pub const EXEC: u16 = 3;
pub const SYSCALL: u16 = 6;
pub const OPEN: u16 = 7;
pub const CONNECT: u16 = 10;
pub const SOCKET: u16 = 12;

#[derive(Clone, Message)]
pub struct Handshake {
    #[prost(uint32, tag = "1")]
    pub version: u32,
}

#[derive(Clone, Message)]
pub struct Context {
    #[prost(uint32, tag = "4")]
    pub pid: u32,
    #[prost(bytes = "vec", tag = "8")]
    pub cwd: Vec<u8>,
}

#[derive(Clone, Message)]
pub struct Exit {
    #[prost(int64, tag = "1")]
    pub result: i64,
    #[prost(int64, tag = "2")]
    pub errno: i64,
}

#[derive(Clone, Message)]
pub struct Start {
    #[prost(bytes = "vec", repeated, tag = "4")]
    pub argv: Vec<Vec<u8>>,
}

#[derive(Clone, Message)]
pub struct Cloned {
    #[prost(message, optional, tag = "1")]
    pub context: Option<Context>,
    #[prost(uint32, tag = "4")]
    pub child: u32,
}

#[derive(Clone, Message)]
pub struct Exec {
    #[prost(message, optional, tag = "1")]
    pub context: Option<Context>,
    #[prost(bytes = "vec", tag = "2")]
    pub path: Vec<u8>,
    #[prost(bytes = "vec", repeated, tag = "3")]
    pub argv: Vec<Vec<u8>>,
}

#[derive(Clone, Message)]
pub struct Call {
    #[prost(message, optional, tag = "1")]
    pub context: Option<Context>,
    #[prost(message, optional, tag = "2")]
    pub exit: Option<Exit>,
    #[prost(uint64, tag = "4")]
    pub number: u64,
    #[prost(uint64, tag = "5")]
    pub first_argument: u64,
    #[prost(uint64, tag = "7")]
    pub third_argument: u64,
}

#[derive(Clone, Message)]
pub struct Open {
    #[prost(message, optional, tag = "1")]
    pub context: Option<Context>,
    #[prost(message, optional, tag = "2")]
    pub exit: Option<Exit>,
    /// The folder that a relative path starts from, unless that is the current one.
    #[prost(bytes = "vec", tag = "5")]
    pub folder: Vec<u8>,
    #[prost(bytes = "vec", tag = "6")]
    pub path: Vec<u8>,
    #[prost(uint32, tag = "7")]
    pub flags: u32,
}

#[derive(Clone, Message)]
pub struct Connect {
    #[prost(message, optional, tag = "1")]
    pub context: Option<Context>,
    #[prost(message, optional, tag = "2")]
    pub exit: Option<Exit>,
    #[prost(int64, tag = "4")]
    pub descriptor: i64,
    /// A `struct sockaddr`.
    #[prost(bytes = "vec", tag = "6")]
    pub address: Vec<u8>,
}

#[derive(Clone, Message)]
pub struct Socket {
    #[prost(message, optional, tag = "1")]
    pub context: Option<Context>,
    #[prost(message, optional, tag = "2")]
    pub exit: Option<Exit>,
    #[prost(int32, tag = "4")]
    pub family: i32,
    #[prost(int32, tag = "5")]
    pub kind: i32,
}
