//! Reads the command line of `rankwire run` as `mpirun` would, and spells it for clap.
//!
//! Long flags may have one dash, other launchers' flags become [ours](super::foreign), and a lone
//! colon begins another program. Flags that concern the whole job may stand before any program.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::{Arg, ArgAction, Command};

use super::foreign::{self, Flag};

/// The flags that concern only the program which follows them.
const OF_A_PROGRAM: [&str; 5] = ["ranks", "env", "wdir", "hosts", "hostfile"];

#[derive(Default)]
struct Section {
    flags: Vec<Flag>,
    command: Vec<OsString>,
}

/// The words for each program. The first program's also hold the job's flags.
pub fn split(mut run: Command, words: &[OsString]) -> Result<Vec<Vec<OsString>>, String> {
    run.build();
    let (mut sections, mut rest) = (Vec::<Section>::new(), words);
    loop {
        let mut flags = read_flags(&run, &mut rest, sections.is_empty())?;
        let is_literal = rest.first().is_some_and(|word| word == "--");
        let colon = rest.iter().position(|word| word == ":" && !is_literal);
        let command = rest[usize::from(is_literal)..colon.unwrap_or(rest.len())].to_vec();
        if command.is_empty() && (colon.is_some() || !sections.is_empty()) {
            return Err("a colon needs a program on each side; to give a program a colon as an \
                        argument, put -- before the program"
                .into());
        }
        if let Some(first) = sections.first_mut() {
            first.flags.extend(flags.extract_if(.., |(name, _)| !OF_A_PROGRAM.contains(&&**name)));
        }
        sections.push(Section { flags, command });
        let Some(colon) = colon else { break };
        rest = &rest[colon + 1..];
    }
    Ok(sections.iter().map(|section| spell(&run, section)).collect())
}

fn find<'a>(run: &'a Command, name: &str) -> Option<&'a Arg> {
    run.get_arguments().find(|arg| {
        arg.get_long() == Some(name)
            || arg.get_short().is_some_and(|short| name.chars().eq([short]))
            || arg.get_all_aliases().is_some_and(|all| all.contains(&name))
    })
}

fn read_flags(run: &Command, rest: &mut &[OsString], is_first: bool) -> Result<Vec<Flag>, String> {
    let mut flags = Vec::new();
    let is_flag =
        |word: &OsString| word.as_bytes().starts_with(b"-") && word != "-" && word != "--";
    while let [word, after @ ..] = *rest
        && is_flag(word)
    {
        *rest = after;
        let bytes = word.as_bytes();
        let body = bytes.strip_prefix(b"--").unwrap_or(&bytes[1..]);
        let mut parts = body.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let whole = parts.next().unwrap_or_default().to_string_lossy();
        let (mut name, mut attached) = (&*whole, parts.next());
        // As in -n4 and -xNAME=VALUE. A plain word is more likely a flag that we don't know.
        let is_word = name.bytes().all(|byte| byte.is_ascii_lowercase() || b"-_".contains(&byte));
        if let Some(short) = name.get(..1).filter(|_| !is_word && name.len() > 1)
            && body.len() + 1 == bytes.len()
            && find(run, short).is_some_and(|arg| arg.get_action().takes_values())
        {
            (name, attached) = (short, Some(OsStr::from_bytes(&body[1..])));
        }
        let typed = format!("{}{name}", &"--"[..bytes.len() - body.len()]);
        let has_attached = attached.is_some();
        let mut value = || {
            let next = attached.take().or_else(|| rest.split_off_first().map(|word| &**word));
            next.map(OsString::from).ok_or_else(|| format!("{typed} needs a value"))
        };
        if let Some(ours) = foreign::translate(name, &typed, &mut value)? {
            flags.extend(ours);
            continue;
        }
        let arg = find(run, name);
        let takes_value = has_attached || arg.is_some_and(|arg| arg.get_action().takes_values());
        let long = match arg.and_then(Arg::get_long) {
            // As in Open MPI, where it belongs to the program that follows.
            Some("export") if !is_first => "env",
            Some("help") => name,
            long => long.unwrap_or(name),
        };
        flags.push((long.into(), takes_value.then(value).transpose()?));
    }
    Ok(flags)
}

fn spell(run: &Command, Section { flags, command }: &Section) -> Vec<OsString> {
    let mut words = Vec::new();
    for (index, flag @ (name, value)) in flags.iter().enumerate() {
        // Open MPI's lines repeat flags such as --bind-to before each program.
        let adds = find(run, name).is_some_and(|arg| matches!(arg.get_action(), ArgAction::Append));
        if adds || !flags[..index].contains(flag) {
            let mut word = OsString::from(if name.len() == 1 { "-" } else { "--" });
            word.push(name);
            word.extend(value.iter().flat_map(|value| ["=".as_ref(), &**value]));
            words.push(word);
        }
    }
    words.into_iter().chain(["--".into()]).chain(command.iter().cloned()).collect()
}

#[cfg(test)]
mod tests {
    use clap::Args;

    use super::*;

    fn spelt(line: &str) -> String {
        let run = crate::run::Args::augment_args(Command::new("run"));
        let show = |words: Vec<OsString>| words.join(" ".as_ref()).into_string().unwrap();
        split(run, &Vec::from_iter(line.split(' ').map(OsString::from)))
            .map_or_else(|error| error, |all| Vec::from_iter(all.into_iter().map(show)).join(" | "))
    }

    #[test]
    fn each_program_keeps_its_own_flags_and_the_jobs_come_first() {
        assert_eq!(
            spelt("-np 1 -x A -bind-to core a -n : -n2 -xB=1 -genv C 2 --bind-to=core -wd d b"),
            "--ranks=1 --export=A --bind-to=core --export=C=2 -- a -n | \
             --ranks=2 --env=B=1 --wdir=d -- b"
        );
        assert_eq!(spelt("-n 1 -x : -- a : b"), "--ranks=1 --export=: -- a : b");
        for line in ["-n 1 a :", "-n 1 : b", "-n 1 a : : b"] {
            assert!(spelt(line).starts_with("a colon needs a program"), "{line}");
        }
    }

    #[test]
    fn an_unknown_flag_keeps_its_whole_name_and_a_missing_value_is_named() {
        assert_eq!(spelt("-frobnicate -nonsense a"), "--frobnicate --nonsense -- a");
        assert_eq!(spelt("-genv A"), "-genv needs a value");
        assert_eq!(spelt("--np"), "--np needs a value");
    }
}
