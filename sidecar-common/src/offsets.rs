//! Where the running kernel keeps the fields that the probes read.

/// The helper number that the object calls in place of `bpf_rdonly_cast`, since aya cannot link to a kernel function.
pub const CAST_PLACEHOLDER: u32 = 0x0ca5_7ca5;

macro_rules! offsets {
    ($($name:ident = $path:literal,)+) => {
        /// Offsets in bytes, which the daemon reads from the kernel's BTF.
        #[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        pub struct Offsets {
            $(#[doc = concat!("`", $path, "`")] pub $name: u32,)+
        }

        impl Offsets {
            /// All zero, as they are in the object before it is loaded.
            pub const UNSET: Self = Self { $($name: 0,)+ };

            /// Asks `find` for each, as a struct's name and a path of members, joined by dots. Where
            /// kernels differ, bars part the alternatives.
            pub fn from_fn<E>(mut find: impl FnMut(&'static str) -> Result<u32, E>) -> Result<Self, E> {
                Ok(Self { $($name: find($path)?,)+ })
            }
        }
    };
}

offsets! {
    task_status = "task_struct.thread_info.status",
    task_flags = "task_struct.flags",
    task_tgid = "task_struct.tgid",
    task_parent = "task_struct.real_parent",
    task_leader = "task_struct.group_leader",
    task_mm = "task_struct.mm",
    task_fs = "task_struct.fs",
    task_files = "task_struct.files",
    task_namespaces = "task_struct.nsproxy",
    task_cgroups = "task_struct.cgroups",
    task_signal = "task_struct.signal",
    task_tracees = "task_struct.ptraced",
    task_tracee_link = "task_struct.ptrace_entry",
    task_name = "task_struct.comm",
    task_written = "task_struct.ioac.write_bytes",
    task_traced = "task_struct.ptrace",
    task_exit_code = "task_struct.exit_code",
    task_credentials = "task_struct.cred",
    task_state = "task_struct.__state",
    task_job_control = "task_struct.jobctl",
    task_blocked = "task_struct.blocked",
    task_handlers = "task_struct.sighand",
    handlers_actions = "sighand_struct.action",
    signal_flags = "signal_struct.flags",
    credentials_users = "cred.user_ns",
    users_level = "user_namespace.level",
    signal_live = "signal_struct.live",
    namespaces_mount = "nsproxy.mnt_ns",
    cgroups_v2 = "css_set.dfl_cgrp",
    cgroup_parent = "cgroup.self.parent",
    state_cgroup = "cgroup_subsys_state.cgroup",
    cgroup_node = "cgroup.kn",
    cgroup_level = "cgroup.level",
    cgroup_root = "cgroup.root",
    node_id = "kernfs_node.id",
    root_hierarchy = "cgroup_root.hierarchy_id",
    mm_arguments = "mm_struct.arg_start",
    mm_arguments_end = "mm_struct.arg_end",
    mm_program = "mm_struct.exe_file",
    fs_root = "fs_struct.root",
    fs_current = "fs_struct.pwd",
    files_table = "files_struct.fdt",
    table_files = "fdtable.fd",
    table_size = "fdtable.max_fds",
    file_path = "file.f_path",
    file_mode = "file.f_mode",
    file_flags = "file.f_flags",
    file_inode = "file.f_inode",
    file_private = "file.private_data",
    path_mount = "path.mnt",
    path_dentry = "path.dentry",
    dentry_parent = "dentry.d_parent",
    dentry_name_length = "dentry.d_name.len",
    dentry_name = "dentry.d_name.name",
    dentry_inode = "dentry.d_inode",
    inode_mode = "inode.i_mode",
    inode_device = "inode.i_rdev",
    inode_number = "inode.i_ino",
    inode_changed = "inode.i_ctime_sec|inode.__i_ctime.tv_sec|inode.i_ctime.tv_sec",
    inode_changed_nanoseconds = "inode.i_ctime_nsec|inode.__i_ctime.tv_nsec|inode.i_ctime.tv_nsec",
    inode_generation = "inode.i_generation",
    inode_filesystem = "inode.i_sb",
    filesystem_device = "super_block.s_dev",
    mount_public = "mount.mnt",
    mount_root = "mount.mnt.mnt_root",
    mount_parent = "mount.mnt_parent",
    mount_point = "mount.mnt_mountpoint",
    mount_namespace = "mount.mnt_ns",
    exec_file = "linux_binprm.file",
    exec_head = "linux_binprm.buf",
    exec_name = "linux_binprm.filename",
    exec_interpreter = "linux_binprm.interp",
    socket_sock = "socket.sk",
    socket_file = "socket.file",
    sock_socket = "sock.sk_socket",
    sock_family = "sock_common.skc_family",
    sock_port = "sock_common.skc_num",
    sock_address = "sock_common.skc_rcv_saddr",
    sock_address_v6 = "sock_common.skc_v6_rcv_saddr",
    sock_far_port = "sock_common.skc_dport",
    sock_far_address = "sock_common.skc_daddr",
    sock_far_address_v6 = "sock_common.skc_v6_daddr",
    sock_protocol = "sock.sk_protocol",
    unix_peer = "unix_sock.peer",
}

impl Offsets {
    /// Whether the fields that the path walker fetches in one read are laid out as it expects.
    pub fn suit_the_walker(&self) -> bool {
        (self.path_mount, self.path_dentry) == (0, 8)
            && (self.dentry_name_length, self.dentry_name)
                == (self.dentry_parent + 12, self.dentry_parent + 16)
            && self.file_extent() < 512
            && self.mount_extent() < 512
    }

    /// How much of a `struct file` holds its mode, flags and path.
    #[inline(always)]
    pub fn file_extent(&self) -> u32 {
        (self.file_mode.max(self.file_flags) + 4).max(self.file_path + 16).next_multiple_of(8)
    }

    /// How much of a `struct mount` holds its root, parent and mount point.
    #[inline(always)]
    pub fn mount_extent(&self) -> u32 {
        self.mount_root.max(self.mount_parent).max(self.mount_point) + 8
    }
}
