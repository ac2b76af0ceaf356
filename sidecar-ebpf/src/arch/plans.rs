//! The syscalls that get a closer look, by our numbers. Their arguments are in the same order on every architecture.

use sidecar_common::policy::FileOp;
use sidecar_common::syscall::COUNT;

use crate::plan::{Kind, NONE, Name, Plan};

pub static PLANS: [Plan; COUNT] = {
    const fn name(op: FileOp, folder: u8, string: u8) -> Name {
        Name { op, folder, string }
    }
    const NO_NAME: Name = name(FileOp::Read, NONE, NONE);
    const fn just(kind: Kind) -> Plan {
        Plan(kind, [NO_NAME; 2])
    }
    const fn open(flags: u8) -> Plan {
        Plan(Kind::Open, [name(FileOp::Read, NONE, flags), NO_NAME])
    }
    const fn one(op: FileOp, folder: u8, string: u8) -> Plan {
        Plan(Kind::Names, [name(op, folder, string), NO_NAME])
    }
    const fn read(source: u8, buffer: u8) -> Plan {
        Plan(Kind::Read, [name(FileOp::Read, source, buffer), NO_NAME])
    }
    const fn read_link(string: u8) -> Plan {
        Plan(Kind::ReadLink, [name(FileOp::Read, NONE, string), NO_NAME])
    }
    const fn stat(folder: u8, string: u8) -> Plan {
        Plan(Kind::Stat, [name(FileOp::Read, folder, string), NO_NAME])
    }
    use FileOp::{Create, Delete, LinkFrom, MakeFolder, RenameFrom, RenameTo, Write};
    let mut plans = [just(Kind::Plain); COUNT];
    plans[0] = read(0, 1);
    plans[2] = open(1); // open
    plans[4] = stat(NONE, 0);
    plans[6] = stat(NONE, 0); // lstat
    plans[19] = read(0, NONE); // readv
    plans[40] = read(1, NONE); // sendfile
    plans[41] = just(Kind::Socket);
    plans[42] = just(Kind::Connect);
    plans[50] = just(Kind::Listen);
    plans[56] = just(Kind::Fork); // clone
    plans[57] = just(Kind::Fork);
    plans[58] = just(Kind::Fork); // vfork
    plans[61] = just(Kind::Wait); // wait4
    plans[72] = just(Kind::Fcntl);
    plans[76] = one(Write, NONE, 0); // truncate
    plans[77] = just(Kind::Resize); // ftruncate
    plans[82] = Plan(Kind::Names, [name(RenameFrom, NONE, 0), name(RenameTo, NONE, 1)]); // rename
    plans[83] = one(MakeFolder, NONE, 0); // mkdir
    plans[84] = one(Delete, NONE, 0); // rmdir
    plans[85] = open(NONE); // creat
    plans[86] = Plan(Kind::Names, [name(LinkFrom, NONE, 0), name(Create, NONE, 1)]); // link
    plans[87] = one(Delete, NONE, 0); // unlink
    plans[88] = one(Create, NONE, 1); // symlink
    plans[89] = read_link(0);
    plans[101] = just(Kind::Ptrace);
    plans[133] = one(Create, NONE, 0); // mknod
    plans[155] = just(Kind::Mount); // pivot_root
    plans[165] = just(Kind::Mount);
    plans[166] = just(Kind::Mount); // umount2
    plans[247] = just(Kind::WaitId);
    plans[257] = open(2); // openat
    plans[258] = one(MakeFolder, 0, 1); // mkdirat
    plans[259] = one(Create, 0, 1); // mknodat
    plans[262] = stat(0, 1); // newfstatat
    plans[263] = one(Delete, 0, 1); // unlinkat
    plans[264] = Plan(Kind::Names, [name(RenameFrom, 0, 1), name(RenameTo, 2, 3)]); // renameat
    plans[265] = Plan(Kind::Names, [name(LinkFrom, 0, 1), name(Create, 2, 3)]); // linkat
    plans[266] = one(Create, 1, 2); // symlinkat
    plans[267] = read_link(1); // readlinkat
    plans[275] = read(0, NONE); // splice
    plans[304] = open(2); // open_by_handle_at
    plans[308] = just(Kind::Mount); // setns
    plans[316] = Plan(Kind::Rename2, plans[264].1);
    plans[326] = read(0, NONE); // copy_file_range
    plans[332] = stat(0, 1); // statx
    plans[425] = just(Kind::Ring); // io_uring_setup
    plans[428] = just(Kind::Mount); // open_tree
    plans[429] = just(Kind::Mount); // move_mount
    plans[430] = just(Kind::Mount); // fsopen
    plans[432] = just(Kind::Mount); // fsmount
    plans[433] = just(Kind::Mount); // fspick
    plans[435] = just(Kind::Fork); // clone3
    plans[437] = just(Kind::OpenHow); // openat2
    plans[442] = just(Kind::Mount); // mount_setattr
    plans
};
