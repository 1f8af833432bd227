//! Runs the binary as users do. `MPICC` and `MPIEXEC` name the library that it was built with.

#[path = "../../tests/launch/mod.rs"]
mod launch;

use launch::Job;
use serde_json::{Value, json};
use std::{env, fs};

const BINARY: &str = env!("CARGO_BIN_EXE_farside-bench");

fn bench(arguments: &str) -> Job {
    Job::singleton(BINARY).args(shell_words::split(arguments).unwrap()).seconds(600)
}

/// The JSON of short trials, which count as hung once they overrun by `timeout` seconds.
fn report_within(timeout: &str, job: Job) -> Value {
    let job = job.args(["--json", "--seconds", "0.0005", "--timeout", timeout]);
    serde_json::from_str(&job.succeeds().stdout).unwrap()
}

fn report(job: Job) -> Value {
    report_within("120", job)
}

fn rows(report: &Value) -> &[Value] {
    report["results"].as_array().unwrap()
}

#[track_caller]
fn assert_fails(job: Job, message: &str) {
    let outcome = job.fails();
    assert!(outcome.stderr.contains(message), "no {message:?} in\n{outcome}");
}

#[test]
fn bad_arguments_are_refused_with_their_cause() {
    for (arguments, message) in [
        ("--size 0", "from 1 to 1G"),
        ("--size 2G", "from 1 to 1G"),
        ("--size 99999999999999999M", "from 1 to 1G"),
        ("--size 8..1", "the smaller size comes first"),
        ("--op fetch-add --size 64", "fetch-add works on one element"),
        ("--op swap", "possible values: put, get"),
        ("--threads 0", "not in 1..=256"),
        ("--threads 8 --size 1G", "above the limit of 4 GiB"),
        ("--sync fence --target computing", "every rank issues"),
        ("--seconds nan", "expected seconds"),
        ("--case nothing", "the cases are round_trip, put_flush"),
        ("--peer remote -n 2", "--peer needs 3 ranks"),
        ("--launcher ''", "--launcher is empty"),
        ("--launcher \"mpirun '\"", "missing closing quote"),
        ("--launcher no-such-launcher", "cannot run `no-such-launcher`"),
        ("--launcher false", "`false` started no job"),
        ("--output /no/such/folder/x.json", "cannot write"),
        ("chart no-such-file.json", "cannot read"),
        ("chart Cargo.toml", "is not the JSON of farside-bench"),
    ] {
        assert_fails(bench(arguments), message);
    }
}

#[test]
fn a_bad_setting_is_named() {
    assert_fails(bench("").env("FARSIDE_POSTED_RECEIVES", "0"), "FARSIDE_POSTED_RECEIVES");
}

#[test]
fn a_launcher_whose_ranks_stay_apart_is_named() {
    let job = bench("--case put_flush --seconds 0.001 --launcher");
    assert_fails(job.args([r#"sh -c '"$@" && "$@"' sh"#]), "belongs to another MPI library");
}

#[test]
fn json_holds_both_figures_and_their_ratio() {
    let report = report(bench("--op PUT --metric bandwidth --size '4 kib' --repeat 2"));
    assert_eq!((&report["ranks"], &report["hosts"]), (&json!(2), &json!(1)));
    let [row] = rows(&report) else { panic!("{report}") };
    assert_eq!((&row["operation"], &row["bytes"]), (&json!("put"), &json!(4096)));

    let figure = |library: &str, name: &str| row[library][name].as_f64().unwrap();
    let ratio = figure("host", "nanoseconds") / figure("farside", "nanoseconds");
    assert!((row["ratio"].as_f64().unwrap() / ratio - 1.0).abs() < 1e-9);
    let bytes = figure("farside", "bytes_per_second") * figure("farside", "nanoseconds") / 1e9;
    assert!((bytes - 4096.0).abs() < 1e-6);
}

#[test]
fn farside_moves_the_right_data_in_every_named_case() {
    for (ranks, windows) in [(1, "allocated"), (2, "allocated,user"), (3, "user")] {
        let arguments = format!("--only farside --suite patterns -n {ranks} --window {windows}");
        let report = report(bench(&arguments));
        assert_eq!(report["ranks"], ranks);
        assert_eq!(rows(&report).len(), 30 * windows.split(',').count());
    }
    assert_eq!(rows(&report(bench("--only farside --suite threads,scale"))).len(), 12);
}

#[test]
fn both_libraries_get_every_kernel_right() {
    let cases = "short_histogram_1m,gather_1m,count_keys_1m,bfs_1m,page_rank_1m";
    let report = report(bench(&format!("--case {cases} -n 3")));
    assert_eq!(rows(&report).iter().filter(|row| row["ratio"].is_f64()).count(), 5, "{report}");
}

#[test]
fn each_row_says_which_kind_of_peer_it_measured() {
    let cases = "--case put_flush,acc_rate,pscw_put,hand_off,round_trip,busy_get,fence_put";
    let report = report(bench(&format!("{cases} --peer neighbour,remote")));
    assert_eq!(report["ranks"], 3);
    let peers = |name| -> Value {
        let named = rows(&report).iter().filter(|row| row["name"] == name);
        named.map(|row| row["peer"].clone()).collect()
    };
    assert_eq!(peers("put_flush"), json!(["neighbour", "remote"]));
    assert_eq!(peers("fence_put"), json!([null]));
    assert!(rows(&report).iter().all(|row| row["host"]["failure"] != "wrong"), "{report}");
}

#[test]
fn a_neighbour_is_mapped_and_a_remote_peer_gets_messages() {
    for (peer, unused) in [("neighbour", " 0 sent "), ("remote", " 0 operations mapped ")] {
        let job = bench("--only farside --case put_flush --seconds 0.0005 --timeout 120 --peer");
        let outcome = job.args([peer]).env("FARSIDE_STATS", "1").succeeds();
        assert!(outcome.stdout.contains(&format!("put_flush, {peer}")), "{outcome}");
        let origin = outcome.stderr.lines().find(|line| line.starts_with("farside rank 0"));
        assert!(origin.is_some_and(|line| line.contains(unused)), "{outcome}");
    }
}

#[test]
fn a_job_without_the_peer_says_so() {
    let launcher = shell_words::join([&launch::launcher(), "-n", "2"]);
    let job = bench("--only farside --case put_flush --peer remote --launcher").args([launcher]);
    job.fails().says("no rank of the job is on another host");
}

#[test]
fn both_libraries_run_every_operation_in_every_mode() {
    let report = report(bench(
        "--metric latency --op put,get,accumulate,get-accumulate,fetch-add,compare-and-swap \
         --sync flush,lock,lock_all,fence,pscw --size 8,5 --threads 1,2",
    ));
    assert_eq!(rows(&report).len(), (4 * 2 + 2) * 5 * 2);
    for row in rows(&report) {
        // A host may fail, but the benchmark must not blame it for data that is right.
        assert_ne!(row["host"]["failure"], "wrong", "{row}");
    }
}

#[test]
fn the_other_cases_come_out_when_the_host_fails() {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("broken_host.so");
    let compiler = Job::singleton(env::var("MPICC").unwrap_or("mpicc".into()));
    compiler.args(["-shared", "-fPIC", "tests/broken_host.c", "-o"]).args([&library]).succeeds();
    let preload = format!("LD_PRELOAD={}", library.display());
    let launcher = shell_words::join([&launch::launcher(), "-n", "2", "env", &preload]);
    let broken = |cases| bench(cases).args(["--metric", "latency", "--launcher", &launcher]);
    let failures = |report: &Value| -> Value {
        rows(report).iter().map(|row| row["host"]["failure"].clone()).collect()
    };

    let report = report(broken("--op put,accumulate,get-accumulate,fetch-add,get"));
    assert_eq!(failures(&report), json!(["crashed", "wrong", "wrong", "refused", null]));
    assert!(rows(&report)[3]["host"]["detail"].as_str().unwrap().starts_with("MPI_Fetch_and_op"));
    assert!(rows(&report)[4]["ratio"].is_f64());
    assert!(rows(&report).iter().all(|row| row["farside"]["nanoseconds"].is_f64()));

    // Only cases that do hang get a short time-out, which a busy machine could make any other miss.
    let hanging = broken("--only host --op compare-and-swap --size 1,8");
    assert_eq!(failures(&report_within("1", hanging)), json!(["hung", "hung"]));
}

#[test]
fn under_a_launcher_it_prints_one_table_for_that_many_ranks() {
    let job = Job::singleton(launch::launcher())
        .args(["-n", "3", "-host", "localhost:2,localhost:1", "env", BINARY])
        .args(["--case", "get_flush", "--seconds", "0.0005", "--timeout", "120"]);
    let table = job.succeeds().stdout;
    assert_eq!(table.matches("3 ranks on 1 host").count(), 1, "{table}");
    let row = table.lines().find(|line| line.starts_with("get_flush")).unwrap();
    assert!(row.ends_with('x'), "{table}");
}

#[test]
fn a_chart_has_a_panel_for_each_operation() {
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("saved.json");
    let chart = || bench("chart").args([&saved]);
    let mut report = report(bench("--metric bandwidth --size 1K..4K -o").args([&saved]));
    assert_eq!(serde_json::from_slice::<Value>(&fs::read(&saved).unwrap()).unwrap(), report);

    report["mpi"] = json!("<this> & that");
    report["results"][1]["host"] = json!({ "failure": "crashed", "detail": "" });
    fs::write(&saved, report.to_string()).unwrap();
    assert_fails(chart().args(["-o"]).args([&saved]), "would replace");
    chart().succeeds();
    let svg = fs::read_to_string(folder.path().join("saved.svg")).unwrap();
    for text in ["put bandwidth", "get bandwidth", "2 KiB", "&lt;this&gt; &amp; that"] {
        assert!(svg.contains(text), "{text} is not in {svg}");
    }

    report["results"].as_array_mut().unwrap().truncate(1);
    fs::write(&saved, report.to_string()).unwrap();
    assert_fails(chart(), "no case in several sizes");
}
