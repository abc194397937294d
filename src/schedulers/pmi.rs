//! A client of the PMI wire protocol, versions 1 and 2, on the socket that `PMI_FD` names.
//!
//! Both open with a line of version 1: `cmd=NAME key=value ...`. Version 2 goes on with a length in
//! six characters, and `cmd=NAME;key=value;...`. Our values are hex, so nothing needs escaping.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;

use super::bootstrap::Meeting;
use super::descriptors;
use super::exchange::{self, Exchange};
use crate::{Rank, Settings};

/// Servers allow values of 1024 bytes.
const LONGEST_REPLY: usize = 4096;

#[derive(Debug)]
pub(crate) struct Server {
    pub(super) fd: RawFd,
    pub(super) rank: Rank,
    pub(super) size: usize,
    /// Slurm's name for the step. Version 2 is asked for where there is one.
    pub(super) job: Option<String>,
}

impl Server {
    pub(super) fn arrange(&self, settings: &Settings) -> io::Result<Meeting> {
        let opened =
            descriptors::inherited_socket(self.fd).and_then(|fd| Client::open(fd.into(), self));
        let mut client = opened.map_err(|error| {
            io::Error::other(format!(
                "cannot talk to the launcher over PMI_FD={}: {error}; it serves one program for each \
                 rank, so beside an MPI use `Settings::init_with_allgather`",
                self.fd
            ))
        })?;
        let meeting = exchange::arrange(&mut client, self.rank, self.size, Ok(settings))?;
        client.ask("finalize", &[])?;
        Ok(meeting)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Version {
    One,
    Two,
}

struct Client {
    stream: BufReader<UnixStream>,
    version: Version,
    rank: Rank,
    /// The name of the job's key-value space.
    space: String,
}

type Reply = HashMap<String, String>;

impl Client {
    fn open(stream: UnixStream, server: &Server) -> io::Result<Self> {
        stream.set_nonblocking(false)?;
        let (stream, rank) = (BufReader::new(stream), server.rank);
        let mut client = Self { stream, version: Version::One, rank, space: String::new() };
        let (major, minor) = if server.job.is_some() { ("2", "0") } else { ("1", "1") };
        let reply = client.ask("init", &[("pmi_version", major), ("pmi_subversion", minor)])?;
        client.space = if field(&reply, "pmi_version")? == "2" {
            client.version = Version::Two;
            let rank = rank.to_string();
            let mut identity = vec![("pmirank", rank.as_str()), ("threaded", "FALSE")];
            identity.extend(server.job.as_deref().map(|job| ("pmijobid", job)));
            client.ask("fullinit", &identity)?;
            field(&client.ask("job-getid", &[])?, "jobid")?
        } else {
            field(&client.ask("get_my_kvsname", &[])?, "kvsname")?
        };
        Ok(client)
    }

    fn ask(&mut self, command: &str, fields: &[(&str, &str)]) -> io::Result<Reply> {
        let failed = |cause: String| io::Error::other(format!("PMI's {command} failed: {cause}"));
        let reply = self.converse(command, fields).map_err(|error| failed(error.to_string()))?;
        match reply.get("rc").filter(|&code| code != "0") {
            Some(code) => Err(failed(match reply.get("msg").or(reply.get("errmsg")) {
                Some(message) => message.clone(),
                None => format!("code {code}"),
            })),
            None => Ok(reply),
        }
    }

    fn converse(&mut self, command: &str, fields: &[(&str, &str)]) -> io::Result<Reply> {
        let separator = if self.version == Version::One { " " } else { ";" };
        let pairs = [("cmd", command)].into_iter().chain(fields.iter().copied());
        let text =
            Vec::from_iter(pairs.map(|(key, value)| format!("{key}={value}"))).join(separator);
        let request = match self.version {
            Version::One => format!("{text}\n"),
            Version::Two => format!("{:<6}{text};", text.len() + 1),
        };
        self.stream.get_mut().write_all(request.as_bytes())?;

        let reply = self.receive()?;
        let pairs = reply.trim_end().split(separator).filter_map(|pair| pair.split_once('='));
        Ok(pairs.map(|(key, value)| (key.into(), value.into())).collect())
    }

    fn receive(&mut self) -> io::Result<String> {
        let malformed = || io::Error::other("the reply is malformed");
        if self.stream.fill_buf()?.is_empty() {
            return Err(io::Error::other("the launcher hung up"));
        }
        let mut bytes = Vec::new();
        if self.version == Version::One {
            (&mut self.stream).take(LONGEST_REPLY as u64).read_until(b'\n', &mut bytes)?;
            bytes.pop_if(|last| *last == b'\n').ok_or_else(malformed)?;
        } else {
            let mut length = [0; 6];
            self.stream.read_exact(&mut length)?;
            let length = String::from_utf8_lossy(&length).trim().parse().ok();
            bytes
                .resize(length.filter(|&length| length <= LONGEST_REPLY).ok_or_else(malformed)?, 0);
            self.stream.read_exact(&mut bytes)?;
        }
        String::from_utf8(bytes).map_err(|_| malformed())
    }
}

fn field(reply: &Reply, name: &str) -> io::Result<String> {
    reply.get(name).cloned().ok_or_else(|| io::Error::other(format!("PMI's reply has no {name}")))
}

fn key(round: u8, rank: Rank) -> String {
    format!("rankwire-{round}-{rank}")
}

impl Exchange for Client {
    fn share(&mut self, round: u8, bytes: Option<&[u8]>) -> io::Result<()> {
        let (key, space) = (key(round, self.rank), self.space.clone());
        if let Some(value) = bytes.map(hex::encode) {
            match self.version {
                Version::One => {
                    self.ask("put", &[("kvsname", &space), ("key", &key), ("value", &value)])?
                }
                Version::Two => self.ask("kvs-put", &[("key", &key), ("value", &value)])?,
            };
        }
        self.ask(if self.version == Version::One { "barrier_in" } else { "kvs-fence" }, &[])?;
        Ok(())
    }

    fn read(&mut self, round: u8, rank: Rank) -> io::Result<Vec<u8>> {
        let (key, space) = (key(round, rank), self.space.clone());
        let reply = match self.version {
            Version::One => self.ask("get", &[("kvsname", &space), ("key", &key)])?,
            Version::Two => {
                self.ask("kvs-get", &[("jobid", &space), ("srcid", "-1"), ("key", &key)])?
            }
        };
        hex::decode(field(&reply, "value")?).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Shutdown;

    use super::*;

    #[test]
    fn a_server_that_refuses_or_makes_no_sense_is_an_error() {
        let second = "cmd=response_to_init rc=0 pmi_version=2\n";
        for (replies, hint) in [
            (String::new(), "hung up"),
            ("cmd=response_to_init rc=-1\n".into(), "init failed: code -1"),
            ("hello\n".into(), "has no pmi_version"),
            ("x".repeat(2 * LONGEST_REPLY), "malformed"),
            (format!("{second}999999"), "malformed"),
            (format!("{second}19    rc=1;errmsg=no job;"), "fullinit failed: no job"),
        ] {
            let (ours, mut theirs) = UnixStream::pair().unwrap();
            theirs.write_all(replies.as_bytes()).unwrap();
            theirs.shutdown(Shutdown::Write).unwrap();
            let server = Server { fd: -1, rank: 0, size: 2, job: None };
            let error = Client::open(ours, &server).err().unwrap().to_string();
            assert!(error.contains(hint), "{error}");
        }
    }
}
