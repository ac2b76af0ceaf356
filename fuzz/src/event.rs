//! Ring events, and the masking of their arguments.

use std::os::unix::ffi::OsStrExt;

use sidecar::kernel::RawEvent;
use sidecar_common::event::{Header, Ring, flag, kind};
use sidecar_core::model::{Enforcement, Subject, mask, text};

const SECRET: &str = "Zq7vXw9Kp2Lm4Nb8Rt6Yc3Hd5";

fn encode(header: Header, [text, program, arguments, cwd]: [&[u8]; 4]) -> Vec<u8> {
    let length = |part: &[u8]| part.len() as u16;
    let header = Header {
        text: length(text),
        program: length(program),
        arguments: length(arguments),
        cwd: length(cwd),
        ..header
    };
    [bytemuck::bytes_of(&header), text, program, arguments, cwd].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let header = Header { kind: kind::FILE, pid: 812, ppid: 800, ..Header::default() };
    let commands = [
        "cat\0notes é.txt\0",
        "curl\0-u\0me:pw\0-H\0Authorization: Bearer abc\0https://me:p/w@api.test:443/?key=1&a=b\0",
        "sh\0-c\0DB_PASS='a b' mysql -ppw; docker login -p \"pw\" | sshpass -p pw ssh -p 22\0",
        "python\0-c\0f(auth=('a', 'b'), token := b\"\"\"c\"\"\"); os.putenv('API_KEY', \\\"d\\\")\0",
        "psql\0-c\0ALTER USER a PASSWORD E'b''c'; CREATE ROLE d IDENTIFIED BY e;Pwd=f\0",
        "echo\0-----BEGIN PRIVATE KEY-----\nabc\n-----END\0ghp_0123456789ABCDEFGHIJKL\0\
         https://hooks.slack.com/services/a/b\0{\"secret\" => [1]}\0--api-key\0cut sho",
    ];
    let event = |command: &str| {
        encode(header, [b"/work/\xff\\x41", b"/bin/x", command.as_bytes(), b"/work"])
    };
    commands.map(event).into()
}

pub fn check(input: &[u8]) -> bool {
    let decoded = RawEvent::decode(Ring::Events, input);
    let Some((header, data)) = input.split_at_checked(size_of::<Header>()) else {
        assert!(decoded.is_none());
        return false;
    };
    let header: Header = bytemuck::pod_read_unaligned(header);
    // Few mutations keep the lengths right, so the arguments are whatever the other parts leave.
    let (text, rest) = data.split_at(data.len().min(header.text.into()));
    let (program, rest) = rest.split_at(rest.len().min(header.program.into()));
    let (arguments, cwd) = rest.split_at(rest.len().saturating_sub(header.cwd.into()));
    if data.len() <= u16::MAX.into() {
        let whole = encode(header, [text, program, arguments, cwd]);
        assert_eq!(decoded.is_some(), whole == input, "only lengths that add up are taken");
        let event = RawEvent::decode(Ring::Hits, &whole).expect("its lengths add up");
        assert_eq!(event.size(), whole.len() as u64);
        assert_eq!(text::to_bytes(&event.cwd().unwrap_or_default()), cwd);
        check_fields(&event, &header, text);
        check_process(&event, program, arguments);
    }
    decoded.is_some()
}

fn check_fields(event: &RawEvent, header: &Header, path: &[u8]) {
    assert_eq!((event.time().0, event.cgroup().0), (header.time, header.cgroup));
    assert_eq!(event.path().as_os_str().as_bytes(), path);
    assert_eq!(text::to_bytes(&event.text()), path, "different names stay different");
    assert_eq!(event.endpoint().port, header.number);
    let is_stopped = header.flags & (flag::REFUSED | flag::KILLED) != 0;
    assert_eq!(event.enforcement() != Enforcement::Reported, is_stopped);
    if let Some(Subject::File { file, .. }) = event.file() {
        assert!(file.shortened || file.path == event.text(), "a changed path is marked");
    }
}

fn check_process(event: &RawEvent, program: &[u8], arguments: &[u8]) {
    let Some(process) = event.process() else { return assert_eq!(event.header.pid, 0) };
    assert_eq!(text::to_bytes(&process.exe), program);
    let mut given: Vec<_> = arguments.split(|&byte| byte == 0).map(text::from_bytes).collect();
    given.pop_if(|last| last.is_empty());
    assert_eq!(process.argv.len(), given.len());
    for (shown, given) in process.argv.iter().zip(&given) {
        assert!(shown == given || shown.contains(mask::MASK), "a changed argument is marked");
        let mut left = given.chars();
        let is_kept = |c| c == '*' || left.any(|original| original == c);
        assert!(shown.chars().all(is_kept), "masking only takes away");
    }

    // Whatever comes before a secret, it stays hidden.
    let before = given.len();
    let in_text = format!("{} ghp_{SECRET}", given.last().map_or("", String::as_str));
    given.extend([format!("API_KEY={SECRET}"), "--password".into(), SECRET.into()]);
    mask::arguments(&mut given);
    assert!(!given[before..].concat().contains(SECRET), "{given:?}");
    assert!(!mask::text(&in_text).ends_with(SECRET), "{in_text:?}");
}
