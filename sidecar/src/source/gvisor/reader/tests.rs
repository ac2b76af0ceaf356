//! What a real sentry does not send, or not on demand.

use proptest::prelude::*;

use super::*;

fn packet(kind: u16, dropped: u32, message: &impl Message) -> Vec<u8> {
    [&8u16.to_le_bytes()[..], &kind.to_le_bytes(), &dropped.to_le_bytes(), &message.encode_to_vec()]
        .concat()
}

fn open(cwd: &str, path: &[u8]) -> Open {
    let context = Some(Context { pid: 1, cwd: cwd.into() });
    Open { context, exit: Some(Exit::default()), path: path.into(), ..Open::default() }
}

fn read(packet: &[u8]) -> Option<Event> {
    Reader::default().read(packet, Moment(0), &mut Tally::default())
}

fn file_of(message: &Open) -> FilePath {
    match read(&packet(messages::OPEN, 0, message)).unwrap().subject {
        Subject::File { file, .. } => file,
        other => panic!("{other:?}"),
    }
}

#[test]
fn every_spelling_of_a_path_gives_one_path() {
    let from_folder = Open { folder: b"/secrets".into(), ..open("/tmp", b"key") };
    for message in
        [open("/tmp", b"../../secrets//./key"), open("/tmp", b"/secrets/key"), from_folder]
    {
        assert_eq!(file_of(&message).path, "/secrets/key");
    }
}

#[test]
fn long_paths_and_arguments_are_cut_and_marked() {
    let file = file_of(&open("/", &[b'a'; 100_000]));
    assert_eq!((file.path.len(), file.shortened), (MAX_PATH_BYTES, true));
    let exec = Exec { argv: vec![vec![b'-'; 3]; 40_000], ..Exec::default() };
    let process = read(&packet(messages::EXEC, 0, &exec)).unwrap().process.unwrap();
    assert_eq!((process.argv.len(), process.argv_shortened), (ARGUMENT_BYTES / 4, true));
}

#[test]
fn repeats_are_counted_and_do_not_hide_another_file() {
    let (mut reader, mut tally) = (Reader::default(), Tally::default());
    let mut read = |path: &[u8]| {
        reader.read(&packet(messages::OPEN, 0, &open("/", path)), Moment(0), &mut tally).is_some()
    };
    assert_eq!((0..1000).filter(|_| read(b"same")).count(), MAX_REPEATS as usize);
    assert!(read(b"other"));
    assert_eq!(tally.counts[&Signal::Opens], 1001);
}

#[test]
fn what_the_sender_dropped_and_what_cannot_be_read_count_once() {
    let (mut reader, mut tally) = (Reader::default(), Tally::default());
    for dropped in [5, 3, 7] {
        reader.read(&packet(messages::SYSCALL, dropped, &Call::default()), Moment(0), &mut tally);
    }
    reader.read(b"\xff\xff\x07\0\0\0\0\0", Moment(0), &mut tally);
    reader.read(b"\x08\0\x07\0\0\0\0\0\xff", Moment(0), &mut tally);
    assert_eq!(tally.lost, 9);
}

#[test]
fn endless_processes_and_sockets_take_bounded_memory() {
    let (mut reader, mut tally) = (Reader::default(), Tally::default());
    for pid in 1..5000 {
        let context = Some(Context { pid, cwd: Vec::new() });
        let socket =
            Socket { context: context.clone(), exit: Some(Exit::default()), ..Socket::default() };
        reader.read(&packet(messages::SOCKET, 0, &socket), Moment(0), &mut tally);
        reader.read(
            &packet(messages::CLONE, 0, &Cloned { context, child: pid + 1 }),
            Moment(0),
            &mut tally,
        );
    }
    assert_eq!((reader.processes.len(), reader.datagrams.len()), (MAX_PROCESSES, MAX_SOCKETS));
}

proptest! {
    #[test]
    fn any_address_is_read_or_passed_over(family in 0u16..12, rest: Vec<u8>) {
        let address = [&family.to_le_bytes()[..], &rest].concat();
        let event = read(&packet(messages::CONNECT, 0, &Connect { address, ..Connect::default() }));
        let fits = matches!((family, rest.len()), (2, 6..) | (10, 22..));
        prop_assert_eq!(event.is_some(), fits);
    }
}
