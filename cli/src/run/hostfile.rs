//! Hostfiles in Open MPI's and MPICH's spellings, and the items of `--hosts`.
//!
//! Whatever is not understood is refused: a word that was skipped would put ranks in the wrong place.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::net::Ipv6Addr;
use std::path::Path;
use std::str::FromStr;

/// A line of 256 bytes for each slot of 65,000, so that a wrong file such as /dev/zero is refused.
const MAX_BYTES: u64 = 16 << 20;

/// One line of a hostfile.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// As the remote shell takes it, with `user@` if there is one.
    pub name: String,
    pub slots: usize,
    /// The most ranks that it takes when there are more ranks than slots.
    pub limit: Option<usize>,
}

pub fn read(path: &Path) -> Result<Vec<Entry>, String> {
    let (mut bytes, shown) = (Vec::new(), path.display());
    (File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)))
        .map_err(|error| format!("cannot read the hostfile {shown}: {error}"))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!("{shown} is over {} MiB, too long for a hostfile", MAX_BYTES >> 20));
    }
    parse(&encoding_rs::UTF_8.decode(&bytes).0).map_err(|cause| format!("{shown}: {cause}"))
}

fn parse(text: &str) -> Result<Vec<Entry>, String> {
    let mut entries = Vec::new();
    for (index, line) in text.lines().flat_map(|line| line.split('\r')).enumerate() {
        let line = line.split('#').next().unwrap_or_default().trim();
        if !line.is_empty() {
            entries.push(line.parse().map_err(|cause| format!("line {}: {cause}", index + 1))?);
        }
    }
    if entries.is_empty() { Err("it names no host".into()) } else { Ok(entries) }
}

/// Gives each host the spelling that it first had. Case counts in a user's name and not in a host's.
pub fn unify_spellings<'a>(entries: impl IntoIterator<Item = &'a mut Entry>) {
    let mut first = HashMap::new();
    for Entry { name, .. } in entries {
        let (user, host) = name.rsplit_once('@').unwrap_or(("", name));
        let key = (user.to_owned(), host.to_ascii_lowercase());
        name.clone_from(first.entry(key).or_insert_with(|| name.clone()));
    }
}

impl FromStr for Entry {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
        let mut words = line.split_whitespace();
        let first = words.next().unwrap_or_default();
        let (mut user, address) = match first.rsplit_once('@') {
            Some((user, address)) => (Some(name(user, "a user's name")?), address),
            None => (None, first),
        };
        let (host, mut slots) = host_and_slots(address)?;
        let mut limit = None;
        for word in words {
            let (key, value) = word.split_once('=').unwrap_or(("", word));
            let repeated = match key.to_ascii_lowercase().replace('-', "_").as_str() {
                "slots" | "count" | "cpu" => slots.replace(count(value)?).is_some(),
                "max_slots" | "slots_max" => limit.replace(count(value)?).is_some(),
                "user" | "username" => user.replace(name(value, "a user's name")?).is_some(),
                "ifhn" => return Err("ifhn= is not supported; use --interface".into()),
                "binding" => return Err("binding= is not supported; use --bind-to".into()),
                "port" => return Err("port= is not supported; use --rsh 'ssh -p PORT'".into()),
                _ => {
                    return Err(format!(
                        "{} is not understood; write one host a line, as in \"node1 slots=4\" or \
                         \"node1:4\"",
                        quote(word)
                    ));
                }
            };
            if repeated {
                return Err(format!("{} sets what the line has already set", quote(word)));
            }
        }
        let slots = slots.or(limit).unwrap_or(1);
        if let Some(limit) = limit.filter(|&limit| limit < slots) {
            return Err(format!("{slots} slots are more than max_slots={limit}"));
        }
        let name = user.map_or(host.to_owned(), |user| format!("{user}@{host}"));
        Ok(Self { name, slots, limit })
    }
}

fn host_and_slots(text: &str) -> Result<(&str, Option<usize>), String> {
    fn ipv6(text: &str) -> Option<&str> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        bare.parse::<Ipv6Addr>().is_ok().then_some(bare)
    }
    if let Some(address) = ipv6(text) {
        return Ok((address, None));
    }
    let (host, slots) = text.rsplit_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
    let host = ipv6(host).map_or_else(|| name(host, "a host's name or address"), Ok)?;
    Ok((host, slots.map(count).transpose()?))
}

fn name<'a>(text: &'a str, what: &str) -> Result<&'a str, String> {
    let fits = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
    // The remote shell would take a leading dash for an option.
    let is_name = !text.is_empty() && !text.starts_with('-') && text.chars().all(fits);
    is_name.then_some(text).ok_or_else(|| format!("{} is not {what}", quote(text)))
}

fn count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| format!("{} is not a number of slots from 1 up", quote(text)))
}

/// The start of a word, which in a wrong file may be of any length.
fn quote(word: &str) -> String {
    format!("{:?}", word.chars().take(80).collect::<String>())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// Each entry as `name*slots`, with `<limit` if it has one.
    fn summary(bytes: &[u8]) -> Result<String, String> {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(bytes).unwrap();
        let mut entries = read(file.path())?;
        unify_spellings(&mut entries);
        let show = |Entry { name, slots, limit }: &Entry| {
            format!("{name}*{slots}{}", limit.map(|it| format!("<{it}")).unwrap_or_default())
        };
        Ok(entries.iter().map(show).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn both_spellings_and_a_name_for_each_slot_are_read() {
        for (text, expected) in [
            ("a slots=2\nb slots=4 max_slots=8\nc max-slots=3\nd", "a*2 b*4<8 c*3<3 d*1"),
            ("a:2\nb.example:4 user=Ann\nAnn@c:1", "a*2 Ann@b.example*4 Ann@c*1"),
            ("a\na\nb\nA", "a*1 a*1 b*1 a*1"),
            ("10.0.0.1:2\nfd00::1\n[fd00::2]:3", "10.0.0.1*2 fd00::1*1 fd00::2*3"),
            ("fd00::1:4 count=2\n[::1] cpu=3", "fd00::1:4*2 ::1*3"),
        ] {
            assert_eq!(summary(text.as_bytes()).unwrap(), expected);
        }
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let text = "# rack é\n\n  a\tSLOTS = 2  # new\n \t\nb:4#old\n";
        let utf16 = "\u{feff}".encode_utf16().chain(text.encode_utf16());
        for bytes in [
            text.into(),
            format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
            text.replace('\n', "\r").into(),
            text.replace(' ', "\u{a0}").into(),
            text.chars().map(|letter| letter as u8).collect(),
            utf16.flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
        ] {
            assert_eq!(summary(&bytes).unwrap(), "a*2 b*4", "{bytes:?}");
        }
    }

    #[test]
    fn a_bad_line_is_refused_with_its_number() {
        for (line, cause) in [
            ("a slots=0", "\"0\" is not a number of slots"),
            ("a:four", "\"four\" is not a number of slots"),
            ("a:", "\"\" is not a number of slots"),
            ("a slots=99999999999999999999", "not a number of slots"),
            ("a 4", "\"4\" is not understood; write one host a line"),
            ("a slot=4", "\"slot=4\" is not understood"),
            ("a:2 slots=4", "already set"),
            ("a slots=4 max_slots=2", "more than max_slots=2"),
            ("a:2 ifhn=10.0.0.1", "use --interface"),
            ("slots=4", "not a host's name"),
            ("a,b", "not a host's name"),
            ("-v", "not a host's name"),
            ("a user=-v", "not a user's name"),
            ("node[1-4]", "not a host's name"),
        ] {
            let error =
                summary(format!("# hosts\r\n\r\nfine\r\n{line}\r\n").as_bytes()).unwrap_err();
            assert!(error.contains(": line 4: ") && error.contains(cause), "{line}: {error}");
        }
    }

    #[test]
    fn a_file_that_is_empty_missing_or_endless_is_refused() {
        assert!(summary(b"# none yet\n").unwrap_err().contains("names no host"));
        assert!(read("absent".as_ref()).unwrap_err().contains("hostfile absent: No such file"));
        assert!(read("/dev/zero".as_ref()).unwrap_err().contains("too long"));
    }
}
