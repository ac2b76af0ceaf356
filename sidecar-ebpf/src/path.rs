//! Builds a file's path as its mount namespace sees it.

use sidecar_common::bounded::{Buffer, repeat};
use sidecar_common::event::{MAX_PATH_BYTES, flag};
use sidecar_common::matcher::MatchContext;
use sidecar_common::{HASH_START, Shared, hash_step, header};

use crate::kernel::{self, OFFSETS, Pointer, Snapshot, follow, place};

/// The most folders and mounts that one walk passes.
const BUDGET: u32 = 16384;
/// Where a path ends in the walk's buffer. It is written from there backwards.
const END: u32 = MAX_PATH_BYTES as u32 - 1;
/// How much of a path's start is kept when the buffer runs over.
const KEPT: u32 = 3800;
/// A path of up to this length is copied with no helper.
const SHORT_PATH: u32 = 96;
const MAX_NAME_BYTES: u32 = 255;
pub const PATH_MAX: u32 = 4096;
/// `AT_FDCWD`: the descriptor that means the current folder.
pub const CURRENT_FOLDER: u32 = -100i32 as u32;

/// How much of a dentry is fetched, from its parent on. A short name lies within that.
const LINK: u32 = 72;

/// A dentry's parent, its name's hash and length, its name's address, and what follows those.
#[repr(C)]
struct Link {
    /// Room for a copy that starts before the name.
    _before: [Shared<u64>; 4],
    words: [Shared<u64>; LINK as usize / 8],
    _after: [Shared<u64>; 7],
}

impl Link {
    /// Gives the first three words at `address`. Where that takes a helper, the same call fetches the rest.
    #[inline(always)]
    fn fetch(&self, address: u64) -> [u64; 3] {
        if kernel::reads_directly() {
            return kernel::read_words(address);
        }
        kernel::fill(&self.words, address);
        [self.words[0].get(), self.words[1].get(), self.words[2].get()]
    }

    #[inline(always)]
    fn bytes(&self) -> &Buffer<128, 32> {
        const { assert!(size_of::<Self>() == size_of::<Buffer<128, 32>>()) };
        // SAFETY: the sizes are equal, and any bits are valid for the buffer's cells.
        unsafe { &*core::ptr::from_ref(self).cast() }
    }
}

#[repr(C)]
pub struct Walk {
    dentry: Shared<u64>,
    mount: Shared<u64>,
    /// The dentry at the root of that mount.
    root: Shared<u64>,
    /// The first bytes of the `struct mount` that the walk is on.
    mounted: Snapshot,
    /// The first bytes of the `struct file` that is being evaluated.
    pub file: Snapshot,
    link: Link,
    /// A hash of the folders so far in a caller's string.
    spelled: Shared<u64>,
    /// A hash that identifies the folder of the last path.
    pub folder: Shared<u64>,
    /// Tells the open whose path was walked last, or 0.
    pub of_open: Shared<u64>,
    start: Shared<u32>,
    length: Shared<u32>,
    component: Shared<u32>,
    flags: Shared<u16>,
    bytes: Buffer<MAX_PATH_BYTES, MAX_PATH_BYTES>,
    string: Buffer<{ PATH_MAX as usize }, 0>,
}

/// The `struct mount` around a `struct vfsmount`.
#[inline(always)]
pub fn private_mount(public: u64) -> u64 {
    public.wrapping_sub(kernel::setting(&OFFSETS.mount_public).into())
}

impl Walk {
    /// The mount and the dentry of the fetched [`Self::file`].
    #[inline(always)]
    pub fn fetched_path(&self) -> (u64, u64) {
        let path = kernel::setting(&OFFSETS.file_path);
        (self.file.pointer(path), self.file.pointer(path + 8))
    }

    /// Walks from the `struct path` at this address.
    #[inline(always)]
    pub fn start_at(&self, path: u64) {
        self.climb(follow!(path, path_mount as u64), follow!(path, path_dentry as u64));
    }

    /// Walks from `dentry` on the mount `public` to the root of the mount namespace, so that `chroot` hides nothing.
    #[inline(never)]
    pub fn climb(&self, public: u64, dentry: u64) {
        self.climb_by::<1>(public, dentry);
    }

    /// The same, with `STEPS` in each turn of the loop. A turn costs as much as a step, and the verifier checks each step.
    #[inline(always)]
    pub fn climb_by<const STEPS: u32>(&self, public: u64, dentry: u64) {
        self.enter(private_mount(public));
        self.dentry.set(dentry);
        self.start.set(END);
        self.flags.set(flag::HEADLESS);
        self.folder.set(0);
        self.of_open.set(0);
        repeat(BUDGET / STEPS, move |_| {
            let more = (0..STEPS).all(|_| self.step());
            if !more {
                self.flags.update(|flags| flags & !flag::HEADLESS);
            }
            more
        });
    }

    #[inline(always)]
    fn enter(&self, mount: u64) {
        self.mount.set(mount);
        self.mounted.take(mount, kernel::offsets().mount_extent());
        self.root.set(self.mounted.pointer(kernel::setting(&OFFSETS.mount_root)));
    }

    /// Whether the walk ended on the mount that it began on, which is then its own parent.
    #[inline(always)]
    pub fn stayed_on(&self, public: u64) -> bool {
        self.mount.get() == private_mount(public)
    }

    #[inline(always)]
    fn step(&self) -> bool {
        let (dentry, mounted) = (self.dentry.get(), &self.mounted);
        if dentry == self.root.get() {
            let parent = mounted.pointer(kernel::setting(&OFFSETS.mount_parent));
            if parent == self.mount.get() || parent == 0 {
                return false;
            }
            self.dentry.set(mounted.pointer(kernel::setting(&OFFSETS.mount_point)));
            self.enter(parent);
            return true;
        }
        let fetched = place!(dentry, dentry_parent);
        let [parent, hash_and_length, name] = self.link.fetch(fetched);
        let length = ((hash_and_length >> 32) as u32).min(MAX_NAME_BYTES);
        // A dentry's memory is soon used again, so the hashes of the folders' names are mixed in.
        self.folder.update(|so_far| if so_far == 0 { parent } else { so_far ^ hash_and_length });
        // A dentry that is its own parent is a filesystem's root, named "/", or a file with no folder, such as a memfd.
        if parent == dentry && length <= 1 {
            return false;
        }
        if self.start.get() <= length {
            let head = Pointer::Kernel(kernel::address_of(self.bytes.at(self.start.get())));
            kernel::copy::<4096, _, _>(&self.bytes, END - KEPT, KEPT, head);
            self.start.set(END - KEPT);
            self.flags.update(|flags| flags | flag::SHORTENED);
        }
        let start = self.start.get().wrapping_sub(length);
        let name_end = name.wrapping_add(length.into());
        // The extra bytes copied before a short name are overwritten by the next name, or lie before the path.
        let (is_short, to) =
            (length <= 32 && self.start.get() >= 32, self.start.get().wrapping_sub(32));
        let is_inside = || {
            name.wrapping_sub(fetched) < LINK.into()
                && name_end.wrapping_sub(fetched) <= LINK.into()
        };
        if is_short && kernel::reads_directly() {
            kernel::read_32(&self.bytes, to, name_end.wrapping_sub(32));
        } else if is_short && is_inside() {
            kernel::copy_32(
                &self.bytes,
                to,
                self.link.bytes(),
                name_end.wrapping_sub(fetched) as u32,
            );
        } else {
            kernel::copy::<256, _, _>(&self.bytes, start, length, Pointer::Kernel(name));
        }
        self.bytes.at(start.wrapping_sub(1)).set(b'/');
        self.start.set(start.wrapping_sub(1));
        self.dentry.set(parent);
        parent != dentry
    }

    /// Copies the path that was walked into the context's data at `position`, and gives its length.
    #[inline(always)]
    pub fn deliver(&self, context: &MatchContext, position: u32) -> u16 {
        let start = self.start.get();
        let from = Pointer::Kernel(kernel::address_of(self.bytes.at(start)));
        context.data.at(position).set(b'/');
        kernel::copy::<MAX_PATH_BYTES, _, _>(
            &context.data,
            position,
            END.wrapping_sub(start),
            from,
        );
        END.wrapping_sub(start).max(1) as u16
    }

    /// Makes the path that was walked the context's text.
    #[inline(always)]
    pub fn make_text(&self, context: &MatchContext) {
        let (start, length) = (self.start.get(), END.wrapping_sub(self.start.get()));
        if length.wrapping_sub(1) < SHORT_PATH {
            // Nothing that follows the text has been written yet.
            for offset in (0..SHORT_PATH).step_by(32) {
                kernel::copy_32(&context.data, offset, &self.bytes, start.wrapping_add(offset));
            }
            header!(context, text).set(length as u16);
        } else {
            header!(context, text).set(self.deliver(context, 0));
        }
        header!(context, flags).set(self.flags.get());
    }

    /// Builds the context's text from a syscall's path argument, relative to the folder `descriptor`.
    ///
    /// Symlinks cannot be followed here, so the result is flagged as unresolved unless the string is one plain name.
    #[inline(always)]
    pub fn resolve_string(
        &self,
        context: &MatchContext,
        descriptor: u32,
        string: Pointer,
        size: u32,
    ) {
        let length = kernel::copy_string(&self.string, size, string);
        self.append_string(context, descriptor, length);
    }

    #[inline(never)]
    fn append_string(&self, context: &MatchContext, descriptor: u32, length: i64) {
        let base = if self.string.at(0).get() == b'/' {
            place!(follow!(kernel::current_task(), task_fs as u64), fs_root)
        } else if descriptor == CURRENT_FOLDER {
            place!(follow!(kernel::current_task(), task_fs as u64), fs_current)
        } else {
            place!(kernel::open_file(descriptor), file_path)
        };
        self.start_at(base);
        self.make_text(context);
        self.folder.update(|above| above ^ follow!(base, path_dentry as u64));
        if length < 0 {
            header!(context, flags).set(flag::HEADLESS | flag::UNRESOLVED);
        }
        if header!(context, flags).get() != 0 {
            return;
        }
        self.length.set(END.wrapping_sub(self.start.get()));
        self.component.set(0);
        self.spelled.set(self.folder.get());
        repeat(length as u32 + 1, move |position| {
            self.take(context, self.string.at(position).get());
            true
        });
        context.data.at(0).set(b'/');
        header!(context, text).set(self.length.get().max(1) as u16);
    }

    #[inline(always)]
    fn take(&self, context: &MatchContext, byte: u8) {
        let (mut length, component) = (self.length.get(), self.component.get());
        if byte != b'/' && byte != 0 {
            if component == 0 {
                context.data.at(length).set(b'/');
                length = length.wrapping_add(1);
                self.folder.set(self.spelled.get());
            }
            context.data.at(length).set(byte);
            self.length.set(length.wrapping_add(1));
            self.component.set(component.wrapping_add(1));
            self.spelled.update(|hash| hash_step(hash, byte));
            return;
        }
        if byte == b'/' && component != 0 {
            header!(context, flags).set(flag::UNRESOLVED);
        }
        self.component.set(0);
        let dot = |back: u32| context.data.at(length.wrapping_sub(back)).get() == b'.';
        if component == 1 && dot(1) {
            self.length.set(length.wrapping_sub(2));
        } else if component == 2 && dot(1) && dot(2) {
            self.length.set(length.wrapping_sub(3));
            repeat(self.length.get(), move |_| {
                self.length.update(|length| length.wrapping_sub(1));
                context.data.at(self.length.get()).get() != b'/'
            });
        }
    }

    /// Fetches the user's string of at most `size` bytes at `address`, and gives its length.
    #[inline(always)]
    pub fn fetch(&self, address: u64, size: u32) -> u32 {
        kernel::copy_string(&self.string, size, Pointer::User(address)).max(0) as u32
    }

    /// Whether the user's text of `length` bytes at `address` has a newline before its last byte.
    #[inline(never)]
    pub fn has_several_lines(&self, address: u64, length: u32) -> bool {
        self.component.set(0);
        repeat(self.fetch(address, length), move |position| {
            self.component.set((self.string.at(position).get() == b'\n').into());
            self.component.get() == 0
        });
        self.component.get() != 0
    }

    /// A hash of the basename of the user's string of at most `size` bytes at `address`.
    #[inline(never)]
    pub fn hash_last_name(&self, address: u64, size: u32) -> u32 {
        self.spelled.set(HASH_START);
        repeat(self.fetch(address, size), move |position| {
            let byte = self.string.at(position).get();
            self.spelled
                .update(|hash| if byte == b'/' { HASH_START } else { hash_step(hash, byte) });
            true
        });
        self.spelled.get() as u32
    }

    /// Notes how much of the context's text is the current process's folder, if the file lies in that.
    #[inline(never)]
    pub fn note_current_folder(&self, context: &MatchContext) {
        self.start_at(place!(follow!(kernel::current_task(), task_fs as u64), fs_current));
        let length = END.wrapping_sub(self.start.get());
        let inside =
            length < header!(context, text).get().into() && context.data.at(length).get() == b'/';
        header!(context, current_folder).set(if inside { length as u16 } else { 0 });
        repeat(header!(context, current_folder).get().into(), move |position| {
            let same = context.data.at(position).get()
                == self.bytes.at(self.start.get().wrapping_add(position)).get();
            if !same {
                header!(context, current_folder).set(0);
            }
            same
        });
    }
}
