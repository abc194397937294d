//! The flags of Open MPI's `mpirun` and MPICH's `mpiexec`. Each becomes flags of ours, or is refused
//! with what to use. One is dropped only if Rankwire does what it asks for anyway.

use std::env;
use std::ffi::OsString;

/// A long name of ours, and its value.
pub type Flag = (String, Option<OsString>);

/// Gives the next value from the command line.
type Values<'a> = &'a mut dyn FnMut() -> Result<OsString, String>;

/// Names between spaces, and what to do without them.
const REFUSED: &[(&str, &str)] = &[
    ("app configfile", "name the programs on the command line, with a colon between them"),
    ("rf rankfile cf cartofile", "use a --hostfile with a line for each rank, and --bind-to"),
    ("npersocket ppr", "use --ranks-per-host with --map-by socket"),
    ("nooversubscribe", "give the hosts max_slots in a --hostfile, or use --ranks-per-host"),
    (
        "nolocal skip-launch-node order-nodes max-vm-size",
        "name the hosts with --hosts or --hostfile",
    ),
    ("default-hostfile", "use --hostfile"),
    ("cpu-set cpu-list slot-list", "use --bind-to, or run rankwire under `taskset -c LIST`"),
    ("membind", "put numactl in front of the program"),
    ("gpus-per-proc", "choose each rank's GPU by RANKWIRE_LOCAL_RANK, in a script or the program"),
    ("path", "use -x PATH=LIST"),
    ("preload-files set-cwd-to-session-dir", "copy the files yourself; --copy takes the programs"),
    ("prefix launch-agent", "leave it out; every host needs rankwire at the same path, or --copy"),
    (
        "output-filename outfile-pattern errfile-pattern outfile errfile output-from",
        "redirect the output, which --tag-output marks by rank",
    ),
    ("prepend-pattern timestamp-output xml xml-file", "use --tag-output"),
    ("merge-stderr-to-stdout", "use 2>&1"),
    ("xterm debug debugger tv gdb", "use --debug-rank"),
    ("enable-x", "use --rsh 'ssh -X'"),
    ("localhost", "use --interface, or leave it out"),
    ("continuous", "use --keep-going"),
    ("get-stack-traces", "leave it out; --timeout says what each rank waits for"),
    ("print-all-exitcodes", "leave it out; the launcher's last line gives the first failure"),
    (
        "display display-map display-devel-map display-diffable-map display-topo \
         display-allocation display-devel-allocation output-proctable",
        "use --report-bindings",
    ),
    ("profile", "use --trace"),
    ("V version info", "use `rankwire --version`"),
    ("am tune", "leave it out, and choose a transport with --transport"),
    (
        "usize nameserver ompi-server hnp dvm report-uri",
        "leave it out; a job has only the ranks that it starts with",
    ),
    ("report-pid", "use the shell's $!"),
    ("rmk", "leave it out; a scheduler's allocation is found by its variables"),
    (
        "v verbose d debug-devel debug-daemons debug-daemons-file leave-session-attached \
         show-progress report-events",
        "leave it out; `rankwire doctor` tries the hosts",
    ),
    (
        "demux topolib pmi-port personality novm do-not-launch do-not-resolve use-regexp \
         fwd-mpirun-port enable-instant-on-support index-argv-by-rank report-child-jobs-separately",
        "leave it out",
    ),
];

fn flag(name: &str, value: impl Into<OsString>) -> Flag {
    (name.into(), Some(value.into()))
}

/// `None` if the flag is ours, or nobody's. `typed` is its name with its dashes.
pub fn translate(name: &str, typed: &str, next: Values) -> Result<Option<Vec<Flag>>, String> {
    let refuse = |what: &str, remedy| Err(format!("{typed}{what} is not supported; {remedy}"));
    let switch = |name: &str| vec![(name.into(), None)];
    let text = |value: OsString| value.to_string_lossy().into_owned();
    Ok(Some(match name {
        "oversubscribe"
        | "allow-run-as-root"
        | "q"
        | "quiet"
        | "noprefix"
        | "disable-x"
        | "report-state-on-timeout"
        | "enable-auto-cleanup"
        | "disable-hostname-propagation"
        | "enable-hostname-propagation" => Vec::new(),
        "c" => vec![flag("ranks", next()?)],
        "hostlist" => vec![flag("hosts", next()?)],
        "wd" => vec![flag("wdir", next()?)],
        "perhost" => vec![flag("ranks-per-host", next()?)],
        "pernode" => vec![flag("ranks-per-host", "1")],
        "cpus-per-proc" => vec![flag("cpus-per-rank", next()?)],
        "iface" => vec![flag("interface", next()?)],
        "launcher-exec" | "bootstrap-exec" => vec![flag("rsh", next()?)],
        "bynode" | "byslot" | "bycore" => vec![flag("map-by", &name[2..])],
        "bind-to-core" | "bind-to-socket" => vec![flag("bind-to", &name["bind-to-".len()..])],
        "l" | "prepend-rank" => switch("tag-output"),
        "s" | "preload-binary" => switch("copy"),
        "disable-auto-cleanup" | "enable-recovery" => switch("keep-going"),
        "genvall" | "envall" => vec![flag("forward", "all")],
        "genvnone" | "envnone" => vec![flag("forward", "settings")],
        "genv" | "env" => {
            let mut pair = next()?;
            if !pair.as_encoded_bytes().contains(&b'=') {
                pair.extend(["=".into(), next()?]);
            }
            vec![flag(if name == "env" { "env" } else { "export" }, pair)]
        }
        "genvlist" | "envlist" => {
            let (ours, list) = (if name == "envlist" { "env" } else { "export" }, text(next()?));
            let set = list.split(',').filter(|variable| env::var_os(variable).is_some());
            set.map(|variable| flag(ours, variable)).chain([flag("forward", "settings")]).collect()
        }
        "bind-to" => binding(&text(next()?)),
        "mca" | "gmca" | "omca" | "prtemca" | "pmixmca" => {
            let (key, value) = (text(next()?), next()?);
            match &*key {
                "btl_tcp_if_include" => vec![flag("interface", value)],
                "plm_rsh_agent" | "plm_ssh_agent" | "orte_rsh_agent" => vec![flag("rsh", value)],
                "hwloc_base_binding_policy" => binding(&text(value)),
                "rmaps_base_mapping_policy" => vec![flag("map-by", value)],
                "rmaps_base_oversubscribe" if value != "0" => Vec::new(),
                _ => return refuse(&format!(" {key}"), parameter_remedy(&key)),
            }
        }
        "launcher" | "bootstrap" | "rank-by" | "stdin" | "output" => {
            match (name, &*text(next()?).to_ascii_lowercase()) {
                ("launcher" | "bootstrap", "ssh" | "slurm" | "fork") => Vec::new(),
                ("rank-by", "slot" | "core" | "hwthread" | "fill") | ("stdin", "0") => Vec::new(),
                ("output", "tag") => switch("tag-output"),
                (_, value) => {
                    let remedy = match name {
                        "rank-by" => "use --map-by node, or a --hostfile with a line for each rank",
                        "stdin" => "only rank 0 gets the input; for none, use </dev/null",
                        "output" => "use --tag-output, and redirect the output",
                        _ => "name the remote shell with --rsh",
                    };
                    return refuse(&format!(" {value}"), remedy);
                }
            }
        }
        _ => {
            let is_named = |(names, _): &&(&str, _)| names.split(' ').any(|known| known == name);
            return REFUSED
                .iter()
                .find(is_named)
                .map_or(Ok(None), |(_, remedy)| refuse("", remedy));
        }
    }))
}

/// Hydra's `core:4` also gives a count.
fn binding(policy: &str) -> Vec<Flag> {
    match policy.split_once(':') {
        Some((unit, count)) if count.parse::<usize>().is_ok() => {
            vec![flag("bind-to", unit), flag("cpus-per-rank", count)]
        }
        _ => vec![flag("bind-to", policy)],
    }
}

fn parameter_remedy(key: &str) -> &'static str {
    match key.split('_').next().unwrap_or_default() {
        _ if key.contains("_if_") => "name the network with --interface",
        _ if key.contains("_port") => "use --ports",
        "btl" | "pml" | "mtl" | "osc" => "leave it out, or choose a transport with --transport",
        "coll" => "leave it out, or choose algorithms with RANKWIRE_ALGORITHM",
        "plm" => "name the remote shell and its options with --rsh",
        _ => "leave it out, since it sets a part of Open MPI that does not run here",
    }
}
