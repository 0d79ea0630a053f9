//! Tests that secrets are masked in logs and found in files, in every supported form.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use zeroshot_agents::{Adapter, Transcript};
use zeroshot_ledger::Conversation;
use zeroshot_sandbox::output::{LineBuffer, OutputParser, Stream, Tail};

use crate::redactor::MASK;
use crate::{Redactor, Secret, SecretScanner, secrets_of};

fn secrets(fields: Value) -> Vec<Secret> {
    secrets_of(&serde_json::from_value(json!({"connections": {"c": fields}})).unwrap())
}

fn redactor(fields: Value) -> Redactor {
    Redactor::new(&secrets(fields)).unwrap()
}

#[test]
fn a_secret_is_masked_in_its_usual_encodings() {
    let secret = "tok/en+with\"odd-0123456789";
    let redactor = redactor(json!({"TOKEN": secret}));
    let url: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    for form in [
        secret.into(),
        hex::encode(secret),
        STANDARD.encode(secret),
        url,
    ] {
        assert_eq!(
            redactor.redact(&format!("<{form}>")).replace('=', ""),
            "<[redacted]>"
        );
    }
    assert_eq!(
        redactor.redact(&json!(secret).to_string()),
        "\"[redacted]\""
    );
    for user in ["a:", "ab:", "abc:"] {
        let header = redactor.redact(&STANDARD.encode(format!("{user}{secret}")));
        assert!(header.len() <= MASK.len() + 12, "{header}");
    }
}

#[test]
fn each_line_of_a_key_is_masked_alone() {
    let redactor = redactor(json!({"KEY": "first-line-of-key\r\nsecond-line-of-key\r\n"}));
    assert_eq!(redactor.redact("x second-line-of-key"), "x [redacted]");
}

#[test]
fn answers_are_masked_at_every_depth() {
    let redactor = redactor(json!({"TOKEN": "hunter22", "PIN": "48291374"}));
    let answer = json!({"a": [{"hunter22": "is hunter22"}], "n": 48291374, "m": 1});
    let masked = json!({"a": [{"[redacted]": "is [redacted]"}], "n": 0, "m": 1});
    assert_eq!(redactor.redact_json(answer, None), masked);
}

#[test]
fn a_short_secret_does_not_break_what_the_graph_declares() {
    let redactor = redactor(json!({"A": "test", "B": "accept", "PORT": "5432"}));
    let field = |kind: Value| json!({"type": kind, "required": true});
    let verdict = json!({"kind": "enum", "values": ["accepted"]});
    let fields = json!({
        "latest": field(json!({"kind": "array", "items": verdict})),
        "count": field(json!({"kind": "integer"})),
        "note": field(json!({"kind": "string"})),
    });
    let declared = serde_json::from_value(json!({"kind": "record", "fields": fields})).unwrap();
    let answer = |note| json!({"latest": ["accepted"], "count": 5432, "note": note});
    assert_eq!(
        redactor.redact_json(answer("a test"), Some(&declared)),
        answer("a [redacted]")
    );
}

#[test]
fn a_base_url_is_shown_unless_it_holds_credentials() {
    let redactor =
        redactor(json!({"A_BASE_URL": "https://a.example", "B_BASE_URL": "https://u:p@b"}));
    assert_eq!(
        redactor.redact("https://a.example https://u:p@b"),
        "https://a.example [redacted]"
    );
}

#[test]
fn settings_are_shown_and_a_password_is_masked_without_its_address() {
    let redactor = redactor(json!({
        "REGION": "eu-west-1", "DB_HOST": "db.internal", "PASSPORT": "X1234567",
        "DATABASE_URL": "postgres://app:0pen-sesame@db/app",
    }));
    assert_eq!(
        redactor.redact("eu-west-1 db.internal X1234567 0pen-sesame"),
        "eu-west-1 db.internal [redacted] [redacted]"
    );
}

#[test]
fn overlapping_secrets_are_masked_completely() {
    let redactor = redactor(json!({"A": "north-east", "B": "east-side", "C": "rth-"}));
    assert_eq!(
        redactor.redact("<north-east-side> rth-"),
        "<[redacted]> [redacted]"
    );
}

#[test]
fn other_languages_escapes_are_masked() {
    let redactor = redactor(json!({"TOKEN": "pä/ss <w>~\"rd"}));
    for form in [
        r#"p\u00e4/ss <w>~\"rd"#,
        r#"pä/ss \u003cw\u003e~\"rd"#,
        r#"p\u00e4\/ss <w>~\"rd"#,
        r#"pä/ss <w>~\\\"rd"#,
        "p%C3%A4/ss%20%3Cw%3E~%22rd",
        "p%C3%A4%2Fss+%3Cw%3E~%22rd",
        "p%c3%a4%2fss%20%3cw%3e~%22rd",
    ] {
        assert_eq!(redactor.redact(form), MASK, "{form}");
    }
}

fn wrapped(text: &str, width: usize) -> String {
    text.as_bytes()
        .chunks(width)
        .map(|line| format!("{}\n", line.escape_ascii()))
        .collect()
}

#[test]
fn a_wrapped_encoding_shows_only_a_few_bytes_wherever_the_secret_starts() {
    let secret = "sk-Qm7x2Lp9Vt4Hs8Wd3Kc6Zr1Nf5Yb0Ge7Ua2Jo9Xi4Tq8Ml3Dw6Pv1Rh5Cy0Ez7";
    let redactor = redactor(json!({"TOKEN": secret}));
    for start in 0..57 {
        let text = ".".repeat(start) + secret;
        // Each case is an encoding, its line width, and its characters per byte.
        for (form, width, characters_per_byte) in [
            (STANDARD.encode(&text), 76, 4.0 / 3.0),
            (hex::encode(&text), 60, 2.0),
        ] {
            let lines = wrapped(&form, width);
            let shown: usize = lines
                .lines()
                .map(|line| redactor.redact(line).replace(MASK, "").len())
                .sum();
            assert!(
                shown as f64 / characters_per_byte - start as f64 <= 12.0,
                "{start}: {lines}"
            );
        }
    }
}

/// Splits the items before each index for which `cuts_before` returns true.
fn split<T>(items: &[T], mut cuts_before: impl FnMut(usize) -> bool) -> Vec<&[T]> {
    let cuts = (1..items.len()).filter(|index| cuts_before(*index));
    let bounds: Vec<_> = [0].into_iter().chain(cuts).chain([items.len()]).collect();
    bounds
        .windows(2)
        .map(|pair| &items[pair[0]..pair[1]])
        .collect()
}

/// Returns the log of a program whose output is read after each of its writes.
fn log_of_writes(redactor: &Redactor, writes: &[&[u8]]) -> Vec<String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let mut tail = Tail::open(file.path()).unwrap();
    let mut lines = Vec::new();
    for bytes in writes {
        file.write_all(bytes).unwrap();
        lines.extend(tail.read().unwrap().unwrap());
    }
    lines
        .into_iter()
        .chain(tail.rest())
        .map(|line| redactor.redact(&line.text))
        .collect()
}

/// Returns the log of an agent that streams its text in these pieces.
fn log_of_deltas(redactor: &Redactor, deltas: &[&[char]]) -> Vec<String> {
    let mut transcript = Transcript::new(Adapter::Claude, &Conversation::default(), None);
    let mut lines = Vec::new();
    let events = deltas.iter().map(|delta| {
        let text = String::from_iter(*delta);
        json!({"type": "content_block_delta", "delta": {"text": text}})
    });
    for event in events.chain([json!({"type": "content_block_stop"})]) {
        let line = json!({"type": "stream_event", "event": event});
        transcript.on_line(Stream::Stdout, line.to_string(), &mut lines);
    }
    let texts = lines.iter().map(|line| redactor.redact(&line.text));
    texts.collect::<String>().lines().map(Into::into).collect()
}

#[test]
fn a_hex_dump_or_a_fold_shows_no_whole_line_of_a_secret() {
    let redactor = redactor(json!({"TOKEN": "tok_7Hq2Vx9Lm4Zr8Pw3Ka6Nd1Yb5Tc0"}));
    let dump = "00000000: 746f 6b5f 3748 7132 5678 394c 6d34 5a72  tok_7Hq2Vx9Lm4Zr";
    assert_eq!(redactor.redact(dump), "00000000: [redacted]  [redacted]");
    assert_eq!(
        redactor.redact("tok_7Hq2Vx9Lm4Zr8Pw3\nKa6Nd1Yb5Tc0"),
        "[redacted]\n[redacted]"
    );
}

#[test]
fn a_line_that_is_logged_early_shows_no_part_of_a_secret_wherever_it_pauses() {
    let redactor = redactor(json!({"PHRASE": "a bé c"}));
    let line: Vec<_> = "x a bé c y a b".chars().collect();
    for cuts in (0..1_u32 << line.len()).step_by(2) {
        let mut buffer = LineBuffer::default();
        let mut lines = Vec::new();
        for (number, piece) in split(&line, |index| cuts >> index & 1 == 1)
            .iter()
            .enumerate()
        {
            buffer.add(&String::from_iter(*piece), &mut lines);
            let is_paused = number % 3 != 1;
            let length = redactor.safe_prefix_length(buffer.pending(), is_paused);
            lines.push(buffer.take_pending(length));
        }
        buffer.end("", &mut lines);
        let log: String = lines
            .iter()
            .map(|line| redactor.redact(&line.text))
            .collect();
        assert_eq!(log, "x [redacted] y a b");
    }
    assert_eq!(redactor.safe_prefix_length("so far", false), 3);
    assert_eq!(redactor.safe_prefix_length("so far", true), 6);
}

#[test]
fn every_way_of_splitting_a_short_stream_gives_the_same_log() {
    let redactor = redactor(json!({"TOKEN": "sé€t"}));
    let stream = "a\n<sé€t>\nb";
    let characters: Vec<_> = stream.chars().collect();
    for cuts in (0..1_u32 << stream.len()).step_by(2) {
        let is_cut = |index| cuts >> index & 1 == 1;
        let log = ["a", "<[redacted]>", "b"];
        assert_eq!(
            log_of_writes(&redactor, &split(stream.as_bytes(), is_cut)),
            log
        );
        assert_eq!(log_of_deltas(&redactor, &split(&characters, is_cut)), log);
    }
}

#[test]
fn any_secret_in_any_form_is_masked_and_found_however_it_is_split() {
    let alphabet: Vec<_> = "abcXYZ0189-_/+=&%\"\\<~é€😀".chars().collect();
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let secret: String = (0..random.usize(12..60))
            .map(|_| *random.choice(&alphabet).unwrap())
            .collect();
        let secrets = secrets(json!({"TOKEN": secret}));
        let redactor = Redactor::new(&secrets).unwrap();
        let scanner = SecretScanner::new(secrets).unwrap();
        let quoted = json!(secret).to_string();
        for form in [
            secret.clone(),
            quoted[1..quoted.len() - 1].into(),
            url::form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
            hex::encode(&secret),
            STANDARD.encode(&secret).replace('=', ""),
        ] {
            let stream = format!("first\n({form})\nlast");
            let log = ["first", "([redacted])", "last"];
            let characters: Vec<_> = stream.chars().collect();
            let mean_length = random.usize(1..20);
            let writes = split(stream.as_bytes(), |_| random.usize(..mean_length) == 0);
            assert_eq!(log_of_writes(&redactor, &writes), log, "seed {seed}");
            let deltas = split(&characters, |_| random.usize(..mean_length) == 0);
            assert_eq!(log_of_deltas(&redactor, &deltas), log, "seed {seed}");
            let mut scan = scanner.start_file();
            writes.iter().for_each(|chunk| scan.feed(chunk));
            assert_eq!(scan.found.len(), 1, "seed {seed}");
        }
    }
}

#[test]
fn the_scanner_finds_an_indented_or_wrapped_key_but_not_one_line_of_it() {
    let key = "-----BEGIN KEY-----\nZ1x9Qw7Lk2Mn4Bv6\n-----END KEY-----";
    let scanner = SecretScanner::new(secrets(json!({"KEY": key, "STAGE": "production"}))).unwrap();
    let has_secret = |text: &str| is_found(&scanner, text, text.len());
    assert!(has_secret(&key.replace('\n', "\r\n    ")));
    assert!(has_secret(&wrapped(
        &STANDARD.encode(format!("key={key}")),
        20
    )));
    assert!(!has_secret(
        "in production, a key starts with -----BEGIN KEY-----"
    ));
}

/// Returns true if the scanner finds a secret in the text, when it reads chunks of this size.
fn is_found(scanner: &SecretScanner, text: &str, chunk_bytes: usize) -> bool {
    let mut scan = scanner.start_file();
    text.as_bytes()
        .chunks(chunk_bytes)
        .for_each(|chunk| scan.feed(chunk));
    !scan.found.is_empty()
}

/// Returns the secret as Bash, `sh`, Python and Rust quote it.
fn quoted_forms(secret: &str) -> Vec<String> {
    let script = r#"
        show() { "$@" 2>&1; printf '\0'; }
        for locale in C C.UTF-8; do
            export LC_ALL=$locale
            show declare -p TOKEN
            show printf %q "$TOKEN"
            show printf %q "$(printf %q "$TOKEN")"
            show echo "${TOKEN@Q}"
            show bash -xc ': "$TOKEN"'
            show env printf %q "$TOKEN"
        done
        show sh -c 'unset LC_ALL PATH; export -p'
        python3 -I -c 'if True:
            import html, json, os, shlex
            s = os.environ["TOKEN"]
            once = [repr(s), ascii(s), repr(s.encode()), json.dumps(s), shlex.quote(s)]
            twice = [quote(form) for form in once for quote in (repr, json.dumps, shlex.quote)]
            print(*once, *twice, json.dumps(twice[10]), html.escape(s), sep="\0", end="")'
    "#;
    let mut bash = std::process::Command::new("bash");
    bash.env_clear()
        .env("PATH", std::env::var("PATH").unwrap())
        .env("TOKEN", secret);
    let output = bash.args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let printed = String::from_utf8(output.stdout).unwrap();
    let in_rust = [format!("{secret:?}"), secret.escape_default().to_string()];
    printed
        .split('\0')
        .map(String::from)
        .chain(in_rust)
        .collect()
}

#[test]
fn a_secret_is_masked_and_found_however_programs_quote_it() {
    const WORDS: [&str; 4] = ["kq7Zp", "nx93m", "4r4tB", "uA82w"];
    let special_characters: Vec<_> = "\"'$\\`!&< \t\n\u{1}é€😀".chars().collect();
    for seed in 0..25 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut secret = WORDS[0].to_owned();
        for word in &WORDS[1..] {
            secret.extend(
                (0..random.usize(1..3)).map(|_| random.choice(&special_characters).unwrap()),
            );
            secret.push_str(word);
        }
        let secrets = secrets(json!({"TOKEN": secret}));
        let redactor = Redactor::new(&secrets).unwrap();
        let scanner = SecretScanner::new(secrets).unwrap();
        for form in quoted_forms(&secret) {
            assert!(form.contains(WORDS[0]), "{form}");
            let log: String = form.lines().map(|line| redactor.redact(line)).collect();
            assert!(
                !WORDS.iter().any(|word| log.contains(word)),
                "{secret:?} in {form}: {log}"
            );
            let file = format!("{form}{}", "\n".repeat(random.usize(..400)));
            assert!(
                is_found(&scanner, &file, random.usize(1..400)),
                "{secret:?} in {form}"
            );
        }
    }
}

#[test]
fn a_quoted_secret_is_not_logged_early_in_parts() {
    let redactor = redactor(json!({"PHRASE": "open \"sésame\" now"}));
    let line = r#"say open \"s\u00e9same\" now please"#;
    for cut in 0..line.len() {
        let early = redactor.safe_prefix_length(&line[..cut], true);
        let log = redactor.redact(&line[..early]) + &redactor.redact(&line[early..]);
        assert_eq!(log, "say [redacted] please", "{cut}");
    }
}

#[test]
fn unquoting_does_not_mask_ordinary_words() {
    let redactor = redactor(json!({"A": "pa$ss", "B": "test", "C": "user\nlong-second-line"}));
    let text = r#"3 "passed", a late start, and the user's name"#;
    assert_eq!(redactor.redact(text), text);
    assert_eq!(
        redactor.redact(r"A=pa\$ss C='user"),
        "A=[redacted] C='[redacted]"
    );
}

#[test]
fn the_scanner_finds_a_secret_that_colour_codes_break_up() {
    let scanner = SecretScanner::new(secrets(json!({"TOKEN": "tok_7Hq2Vx9Lm4Zr"}))).unwrap();
    let codes = [
        "\x1b[01;31m\x1b[K",
        "\x1b(B\x1b[m",
        "\x1b]8;;https://a.example\x1b\\",
        r"\u001b[0m",
    ];
    for code in codes {
        let file = format!(
            "\x1b]unfinished {0} tok_7H{code}q2Vx{code}9Lm4Zr {0}",
            ".".repeat(300)
        );
        for chunk_bytes in [1, 7, 320, 1000] {
            assert!(
                is_found(&scanner, &file, chunk_bytes),
                "{code:?} {chunk_bytes}"
            );
            assert!(!is_found(&scanner, &file.replace("q2", "q3"), chunk_bytes));
        }
    }
}
